"""How a model is run in training: in what precision, on what mesh, and on shared prompts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxrl import kernels, sharding
from jaxrl.kernels.implementations import Impl
from jaxrl.language.batch import Batch
from jaxrl.language.layout import Columns, Layout, micro_batch_of
from jaxrl.models import attention
from jaxrl.models.adapters import LoRA, Params
from jaxrl.models.language_model import Network
from jaxrl.models.placement import Placement
from jaxrl.run import hosts

Weights = dict[str, Params]  # by collection: `params`, and `lora` if there are adapters


@dataclasses.dataclass(frozen=True)
class Policy:
    """Everything static about running a network. The sampler and the learner both go through it."""

    network: Network
    lora: LoRA | None
    dtype: str
    remat: bool
    micro_batch: int | None
    placement: Placement = dataclasses.field(default_factory=Placement)
    impl: Impl = "auto"

    @property
    def can_widen(self) -> bool:
        mesh = self.placement.mesh
        return mesh.shape["model"] < min(self.network.kv_heads, mesh.size)

    def variables(self, weights: Weights) -> Weights:
        """Master weights as the network takes them."""
        if self.lora and "lora" in weights:
            weights = weights | {"lora": self.lora.scaled(weights["lora"])}
        return jax.tree.map(lambda w: w.astype(self.dtype), weights)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with (
            # Accelerators round the inputs of float32 matmuls unless told otherwise.
            jax.default_matmul_precision("highest" if self.dtype == "float32" else "default"),
            jax.sharding.use_abstract_mesh(self.placement.mesh.abstract_mesh),
        ):
            yield

    def layout(self, batch: Batch) -> Layout:
        return Layout.of(batch, self.micro_batch, self.placement.batch_shards)

    def token_stats(self, weights: Weights, micro: Columns, temperature: Any) -> kernels.TokenStats:
        """`[prompt, completion, token]` statistics of one micro-batch, running each prompt once."""
        prompt, length, tokens = sharding.constrain(
            (micro["prompt"][:, 0], micro["prompt_length"][:, 0], micro["tokens"]), sharding.BATCH
        )
        chex.assert_rank([prompt, length, tokens], [2, 1, 3])
        (rows, size, steps), width = tokens.shape, prompt.shape[1]
        positions = prompt_positions(length, width)
        onward = length[:, None] + jnp.tile(jnp.arange(steps - 1), size)
        variables = self.variables(weights)
        hidden, _ = self.network.apply(
            variables,
            jnp.concatenate([prompt, tokens[:, :, :-1].reshape(rows, -1)], axis=1),
            jnp.concatenate([jnp.maximum(positions, 0), onward], axis=1),
            attention.shared_prompt(positions >= 0, size, self.impl),
            remat=self.remat,
        )
        # The prompt's last state predicts the first token of every completion.
        features = hidden.shape[-1]
        first = jnp.broadcast_to(hidden[:, width - 1, None, None], (rows, size, 1, features))
        rest = hidden[:, width:].reshape(rows, size, steps - 1, features)
        before = jnp.concatenate([first, rest], axis=2).reshape(-1, features)
        head = self.network.head(variables)
        stats = kernels.token_stats(
            before, head, tokens.ravel(), temperature=temperature, impl=self.impl
        )
        return kernels.TokenStats(*(stat.reshape(tokens.shape) for stat in stats))

    def score(self, weights: Weights, batch: Batch, temperature: float) -> kernels.TokenStats:
        """`[sequence, token]` statistics of a whole batch, on the host."""
        layout = self.layout(batch)
        columns = layout.gather(Batch({name: batch[name] for name in _SCORED}))
        micros = (micro_batch_of(columns, *own) for own in enumerate(layout.widths))
        pieces = [_score(self, weights, micro, temperature) for micro in micros]
        return jax.tree.map(lambda *stats: layout.scatter(stats, batch), *hosts.fetch(pieces))


_SCORED = ("prompt", "prompt_length", "tokens", "mask", "group")


@functools.partial(jax.jit, static_argnums=0)
def _score(
    policy: Policy, weights: Weights, micro: Columns, temperature: Any
) -> kernels.TokenStats:
    with policy.tracing():
        return policy.token_stats(weights, micro, temperature)


def prompt_positions(length: jax.Array, width: int) -> jax.Array:
    """`[prompt, token]` positions of left-padded prompts, negative in the padding."""
    return jnp.arange(width) - (width - length[:, None])
