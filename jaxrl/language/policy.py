"""How a model is run in training: in what precision, on what mesh, and on shared prompts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import kernels, sharding
from jaxrl.errors import UserError
from jaxrl.kernels.implementations import Impl
from jaxrl.language.batch import Batch
from jaxrl.language.layout import Columns, Layout, micro_batch_of
from jaxrl.models import attention
from jaxrl.models.adapters import LoRA, Params
from jaxrl.models.language_model import Network
from jaxrl.models.placement import Placement
from jaxrl.models.transformer import Transformer
from jaxrl.models.value_heads import ValueHead
from jaxrl.run import hosts

Weights = dict[str, Params]  # by collection: `params`, and any `lora` and `value`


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
    value: ValueHead | None = None
    only_values: bool = False  # as a reward model, which predicts no tokens

    @property
    def can_widen(self) -> bool:
        mesh = self.placement.mesh
        return mesh.shape["model"] < min(self.network.kv_heads, mesh.size)

    def variables(self, weights: Weights) -> Weights:
        """Master weights as the network takes them."""
        if self.lora and "lora" in weights:
            weights = weights | {"lora": self.lora.scaled(weights["lora"])}
        own = {name: tree for name, tree in weights.items() if name != "value"}
        return jax.tree.map(lambda w: w.astype(self.dtype), own)

    def new_head(self, params: Params) -> Weights:
        """The collection `value`, if there is one. Reads only the shapes of `params`."""
        width = jax.eval_shape(self.network.head, {"params": params}).shape[1]
        return {"value": {"kernel": jnp.zeros((width, self.value.size))}} if self.value else {}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with (
            # Accelerators round the inputs of float32 matmuls unless told otherwise.
            jax.default_matmul_precision("highest" if self.dtype == "float32" else "default"),
            jax.sharding.use_abstract_mesh(self.placement.mesh.abstract_mesh),
        ):
            yield

    def layout(self, batch: Batch, **options: Any) -> Layout:
        return Layout.of(batch, self.micro_batch, self.placement.batch_shards, **options)

    def outputs(self, weights: Weights, micro: Columns, temperature: Any) -> dict[str, jax.Array]:
        """`[prompt, completion, token]` each: the `TokenStats`, and what a value head gives."""
        variables, shape = self.variables(weights), micro["tokens"].shape
        before = self._states(variables, micro)[1].reshape(micro["tokens"].size, -1)
        if self.only_values:
            found = dict.fromkeys(kernels.TokenStats._fields, jnp.zeros(shape))
        else:
            tokens = sharding.constrain(micro["tokens"], sharding.BATCH).ravel()
            head = self.network.head(variables)
            stats = kernels.token_stats(
                before, head, tokens, temperature=temperature, impl=self.impl
            )
            found = stats._asdict()
        if self.value and "value" in weights:
            raw = jnp.matmul(
                before.astype("float32"), weights["value"]["kernel"], precision="highest"
            )
            found["value"] = self.value.mean(raw)
            if "value_target" in micro:
                found["value_error"] = self.value.loss(raw, micro["value_target"].ravel())
        return {name: column.reshape(shape) for name, column in found.items()}

    def outputs_of(self, weights: Weights, batch: Batch, temperature: float) -> dict[str, Any]:
        """`[sequence, token]` outputs of a whole batch, on the host."""
        layout, pieces = self._each(_outputs, weights, batch, temperature)
        return jax.tree.map(lambda *own: layout.scatter(own, batch), *pieces)

    def score(self, weights: Weights, batch: Batch, temperature: float) -> kernels.TokenStats:
        return as_stats(self.outputs_of(weights, batch, temperature))

    def features(self, weights: Weights, batch: Batch, last: int, depth: float) -> np.ndarray:
        """`[sequence, 2, width]`: the mean of the prompt's `last` states, and the completion's."""
        layout, pieces = self._each(_features, weights, batch, last, depth)
        found = np.zeros((len(batch.group), *pieces[0].shape[2:]), np.float32)
        for rows, own in zip(layout.rows, pieces, strict=False):
            found[rows[rows >= 0]] = own[rows >= 0]
        return found

    def _each(self, fn: Any, weights: Weights, batch: Batch, *more: Any) -> tuple[Layout, Any]:
        layout = self.layout(batch)
        columns = layout.gather(Batch({name: batch[name] for name in SCORED}))
        micros = (micro_batch_of(columns, *own) for own in enumerate(layout.widths))
        return layout, hosts.fetch([fn(self, weights, micro, *more) for micro in micros])

    def _states(self, variables: Weights, micro: Columns) -> tuple[jax.Array, jax.Array]:
        """The prompts' `[prompt, token, width]` states, each run once, and those from which each
        token of a completion is predicted, `[prompt, completion, token, width]`."""
        prompt, length, tokens = sharding.constrain(
            (micro["prompt"][:, 0], micro["prompt_length"][:, 0], micro["tokens"]), sharding.BATCH
        )
        chex.assert_rank([prompt, length, tokens], [2, 1, 3])
        (rows, size, steps), width = tokens.shape, prompt.shape[1]
        positions = prompt_positions(length, width)
        onward = length[:, None] + jnp.tile(jnp.arange(steps - 1), size)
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
        return hidden[:, :width], jnp.concatenate([first, rest], axis=2)


SCORED = ("prompt", "prompt_length", "tokens", "length", "mask", "group")


def as_stats(outputs: dict[str, Any]) -> kernels.TokenStats:
    return kernels.TokenStats(*(outputs[name] for name in kernels.TokenStats._fields))


@functools.partial(jax.jit, static_argnums=0)
def _outputs(policy: Policy, weights: Weights, micro: Columns, temperature: Any) -> Any:
    with policy.tracing():
        return policy.outputs(weights, micro, temperature)


@functools.partial(jax.jit, static_argnums=(0, 3, 4))
def _features(policy: Policy, weights: Weights, micro: Columns, last: int, depth: float) -> Any:
    def pooled(states: jax.Array, start: Any, end: jax.Array) -> jax.Array:
        at = jnp.arange(states.shape[-2])
        taken = (at >= jnp.maximum(start, end - last)[..., None]) & (at < end[..., None])
        return jnp.mean(states * taken[..., None], -2, "float32") / taken.mean(-1, keepdims=True)

    variables, network = policy.variables(weights), policy.network
    if depth < 1:
        if not isinstance(network, Transformer):
            raise UserError("Only the last layer of your own network can be read. Set depth=1.")
        network, variables = network.first_layers(variables, max(round(depth * network.layers), 1))
    with policy.tracing():
        prompts, completions = dataclasses.replace(policy, network=network)._states(
            variables, micro
        )
    width = jnp.full(micro["length"].shape, prompts.shape[1])
    asked = pooled(prompts[:, None], width - micro["prompt_length"], width)
    return jnp.stack([asked, pooled(completions, 0, micro["length"])], axis=2)


def prompt_positions(length: jax.Array, width: int) -> jax.Array:
    """`[prompt, token]` positions of left-padded prompts, negative in the padding."""
    return jnp.arange(width) - (width - length[:, None])
