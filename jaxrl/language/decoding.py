"""The sampler's compiled programs. They have fixed shapes, and `slots` decides what is in them.

A prompt's last token is the first of its slot's own, so that every token is drawn alike: the input
at a position gives the completion's token at that position.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl import kernels, sharding
from jaxrl.kernels.implementations import for_cpu
from jaxrl.kernels.statistics_xla import logits
from jaxrl.language.policy import Policy, Weights, prompt_positions
from jaxrl.models import caches, dense
from jaxrl.models.attention import KeyValues
from jaxrl.models.transformer import Transformer
from jaxrl.run.parts import Part
from jaxrl.sharding import BATCH, MODEL

_WIDE = 256  # a narrower network's weights stay in the cache


@dataclasses.dataclass(frozen=True)
class Decoder:
    """`logit_transform(logits [sequence, vocab], position [sequence], step)` acts first."""

    policy: Policy
    top_k: int | None = None
    top_p: float | None = None
    logit_transform: Part | None = None

    @property
    def streams(self) -> bool:
        """Whether reading the weights is most of a step, on a CPU that has them all."""
        policy, network = self.policy, self.policy.network
        alone = for_cpu() and policy.placement.mesh.size == 1 and policy.dtype == "float32"
        return alone and isinstance(network, Transformer) and network.width >= _WIDE


class Settings(NamedTuple):
    stop_ids: Any
    key: Any  # as its data, which belongs to no device
    temperature: Any
    step: Any


class Prompts(NamedTuple):
    """`[row, prompt]` each, without their last tokens."""

    tokens: Any  # [..., token], padded on the left
    length: Any
    place: Any  # in the row's table


class Lanes(NamedTuple):
    """`[row, lane]` each."""

    tokens: Any  # [..., token]: the inputs from `position` on
    known: Any  # how many of them there are; 0 for an idle lane
    position: Any
    place: Any  # of its prompt in the row's table
    prompt_length: Any  # in the table


class Drawn(NamedTuple):
    """`[row, slot, step]` outputs, of which each slot has `count`."""

    tokens: Any
    logprob: Any
    count: Any


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def prefill(policy: Policy, weights: Weights, table: KeyValues, prompts: Prompts) -> KeyValues:
    chex.assert_rank(prompts, [3, 2, 2])
    with policy.tracing():
        prompts = sharding.constrain(prompts, BATCH)
        tokens = jax.lax.collapse(prompts.tokens, 0, 2)
        positions = prompt_positions(prompts.length.ravel(), tokens.shape[1])
        attend = caches.prefilling(positions >= 0, prompts.place, policy.impl)
        inputs = tokens, jnp.maximum(positions, 0), attend, table
        return policy.network.apply(policy.variables(weights), *inputs)[1]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def read(
    policy: Policy, weights: Weights, table: KeyValues, cache: KeyValues, lanes: Lanes, slot: Any
) -> KeyValues:
    """Adds tokens that are already known to the cache of each `slot` `[row, lane]`, in one pass."""
    with policy.tracing():
        lanes, slot = sharding.constrain((lanes, slot), BATCH)
        return _forward(policy, policy.variables(weights), table, cache, lanes, slot)[1]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def decode(
    decoder: Decoder,
    weights: Weights,
    table: KeyValues,
    cache: KeyValues,
    slots: Lanes,
    episode: Any,
    urgent: Any,
    settings: Settings,
) -> tuple[KeyValues, Drawn]:
    """Takes as many steps as `slots.tokens` is long, or until all slots or an `urgent` one end.

    A draw depends on the key, the `episode` `[row, slot]` and the position, and never on the slot.
    """
    chex.assert_equal_shape([slots.known, episode, urgent])
    policy, budget, steps = decoder.policy, cache.keys.shape[-2], slots.tokens.shape[-1]
    variables = policy.variables(weights)
    key = jax.random.wrap_key_data(settings.key)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, episode.ravel())

    def draw(hidden: jax.Array, position: jax.Array) -> Any:
        head = policy.network.head(variables)
        scores = dense.streamed(hidden, head) if decoder.streams else logits(hidden, head)
        scores = sharding.constrain(scores.reshape(position.size, -1), BATCH, MODEL)
        if decoder.logit_transform:
            scores = decoder.logit_transform(scores, position.ravel(), settings.step)
        drawn = kernels.sample(
            jax.vmap(jax.random.fold_in)(keys, position.ravel()),
            scores,
            temperature=settings.temperature,
            top_k=decoder.top_k,
            top_p=decoder.top_p,
            impl=policy.impl,
        )
        return (x.reshape(position.shape) for x in sharding.constrain(drawn, BATCH))

    def step(carry: Any) -> Any:
        index, (token, running, drawn), cache = carry
        position = slots.position + drawn.count
        now = slots._replace(tokens=token[..., None], known=running, position=position)
        hidden, cache = _forward(policy, variables, table, cache, now)
        token, logprob = draw(hidden, position)
        is_given = index + 1 < slots.known
        stops = ~is_given & (token[..., None] == settings.stop_ids).any(axis=-1)
        token = jnp.where(is_given, slots.tokens[..., (index + 1) % steps], token)
        drawn = Drawn(
            drawn.tokens.at[..., index].set(token),
            drawn.logprob.at[..., index].set(logprob),
            drawn.count + running,
        )
        running &= ~stops & (position + 1 < budget)
        return index + 1, sharding.constrain((token, running, drawn), BATCH), cache

    def goes_on(carry: Any) -> jax.Array:
        index, (_, running, _), _ = carry
        return (index < steps) & running.any() & ~(urgent & ~running).any()

    with policy.tracing():
        slots = sharding.constrain(slots, BATCH)
        blank = Drawn(
            jnp.zeros_like(slots.tokens), jnp.zeros(slots.tokens.shape), jnp.zeros_like(slots.known)
        )
        start = 0, (slots.tokens[..., 0], slots.known > 0, blank), cache
        _, (_, _, drawn), cache = jax.lax.while_loop(goes_on, step, start)
        return cache, sharding.constrain(drawn)


def _forward(
    policy: Policy, variables: Weights, table: KeyValues, cache: KeyValues, lanes: Lanes, *slot: Any
) -> tuple[jax.Array, KeyValues]:
    width, budget, ahead = (
        table.keys.shape[-2],
        cache.keys.shape[-2],
        jnp.arange(lanes.tokens.shape[-1]),
    )
    position = lanes.position[..., None] + ahead
    kept = jnp.where(ahead < lanes.known[..., None], position, budget)
    visible = jnp.arange(width) >= width - lanes.prompt_length[..., None]
    return policy.network.apply(
        variables,
        jax.lax.collapse(lanes.tokens, 1),
        jax.lax.collapse(lanes.prompt_length[..., None] + position, 1),
        caches.continuing(table, lanes.place, visible, kept, budget, *slot),
        cache,
    )
