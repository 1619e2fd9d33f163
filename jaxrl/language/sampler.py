"""Samples completions, prefilling each prompt once for its whole group."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import kernels, sharding
from jaxrl.kernels.statistics_xla import logits
from jaxrl.language.batch import bucket, pad_left
from jaxrl.language.policy import Policy, Weights, prompt_positions
from jaxrl.models import attention
from jaxrl.models.placement import Placement
from jaxrl.run import hosts, memory
from jaxrl.run.parts import Part
from jaxrl.sharding import BATCH, MODEL


class Completions(NamedTuple):
    """`tokens` and `logprob` end in a token axis, and are zero from `length` on.

    `length` counts the stop token. `stopped` is false if the budget ran out first.
    """

    tokens: Any
    logprob: Any
    length: Any
    stopped: Any


class Request(NamedTuple):
    """The arrays of one call of the compiled sampler."""

    prompt: Any  # [prompt, token], padded on the left
    prompt_length: Any  # [prompt]; 0 for a row that only fills out the shape
    episode: Any  # [prompt, slot]; with the key and a position, it decides each draw
    stop_ids: Any
    key: Any
    temperature: Any
    step: Any


@dataclasses.dataclass(frozen=True)
class Sampler:
    """`logit_transform(logits [sequence, vocab], position [sequence], step)` acts first."""

    policy: Policy
    max_new_tokens: int
    sample_batch: int
    top_k: int | None = None
    top_p: float | None = None
    logit_transform: Part | None = None
    trained_on: Placement | None = None  # if that is another mesh than its policy's

    def __call__(
        self,
        weights: Weights,
        prompts: Sequence[Sequence[int]],
        episode: np.ndarray,
        key: jax.Array,
        *,
        stop_ids: Sequence[int],
        temperature: float,
        step: int,
    ) -> Completions:
        """One row for each of the `[prompt, completion]` episode numbers, on the host."""
        chex.assert_shape(episode, (len(prompts), None))
        rows, slots = self.shape(*episode.shape)
        prompts = [prompt for prompt in prompts for _ in range(episode.shape[1] // slots)]
        episode, pieces = episode.reshape(-1, slots), []
        shared = np.array(stop_ids, np.int32), key, temperature, step
        if self.trained_on:
            flat = self.policy.placement.flat.of(weights)
            weights = jax.device_put(flatten(self.trained_on, self.policy.dtype, weights), flat)
        for start in range(0, len(prompts), rows):
            real = prompts[start : start + rows]
            numbers = np.resize(episode[start : start + rows], (rows, slots))
            padded = pad_left([*real, *[[]] * (rows - len(real))])
            hosts.agree("the prompts", *padded)
            piece = self._guard(generate, self, weights, Request(*padded, numbers, *shared))
            pieces.append([np.concatenate(column[: len(real)]) for column in hosts.fetch(piece)])
        return Completions(*(np.concatenate(columns) for columns in zip(*pieces, strict=True)))

    @property
    def to_fit(self) -> str:
        wider = ["raise config.sample_mesh.model"] * self.policy.can_widen
        fewer = "lower config.sample_batch or config.max_new_tokens"
        return ", ".join([fewer, *wider, "or take more devices"])

    @functools.cached_property
    def _guard(self) -> memory.Guard:
        return memory.Guard("Sampling", self.to_fit, self.policy.placement.mesh)

    def shape(self, prompts: int, group_size: int) -> tuple[int, int]:
        """The rows and slots of one call. A group takes several rows to fit, or to fill a mesh."""
        shards = self.policy.placement.batch_shards

        def each(slots: int) -> int:
            return -(-prompts * (group_size // slots) // shards)

        fitting = (
            n for n in range(min(group_size, self.sample_batch), 0, -1) if group_size % n == 0
        )
        slots = min(fitting, key=lambda n: n * each(n))
        return shards * min(self.sample_batch // slots, bucket(each(slots), 1)), slots

    def caches(self, rows: int, slots: int, width: int) -> list[attention.KeyValues]:
        """The prompts' cache and the slots' own, as abstract arrays."""
        net, caches = self.policy.network, []
        for sizes in ((width,), (slots, self.max_new_tokens)):
            shape = net.layers, rows, net.kv_heads, *sizes, net.head_dim
            one = jax.ShapeDtypeStruct(shape, self.policy.dtype)
            one = one.update(sharding=self.policy.placement.laid(one, *attention.CACHE_LAYOUT))
            caches.append(attention.KeyValues(one, one))
        return caches


@functools.partial(jax.jit, static_argnums=(0, 1))
def flatten(trained_on: Placement, dtype: str, weights: Weights) -> Weights:
    """The first half of the way to the sampler's mesh. `generate` goes the rest."""
    # Adapters are scaled before they are rounded, here as in the learner.
    narrow = weights | {"params": jax.tree.map(lambda w: w.astype(dtype), weights["params"])}
    return trained_on.flat.constrain(narrow)


@functools.partial(jax.jit, static_argnums=0)
def generate(sampler: Sampler, weights: Weights, request: Request) -> Completions:
    """`[prompt, slot, ...]` completions. It ends as soon as every slot has stopped."""
    policy, net, budget = sampler.policy, sampler.policy.network, sampler.max_new_tokens
    chex.assert_rank([request.prompt, request.prompt_length, request.episode], [2, 1, 2])
    (rows, slots), width = request.episode.shape, request.prompt.shape[1]
    variables = policy.variables(
        policy.placement.from_flat(weights) if sampler.trained_on else weights
    )
    keys = jax.vmap(jax.random.fold_in, (None, 0))(request.key, request.episode.ravel())
    positions = prompt_positions(request.prompt_length, width)

    def running(done: Completions) -> jax.Array:
        return ~done.stopped & (done.length < budget)

    def draw(done: Completions, scores: jax.Array) -> Completions:
        scores = sharding.constrain(scores.reshape(rows * slots, -1), BATCH, MODEL)
        position = done.length.ravel()
        if sampler.logit_transform:
            scores = sampler.logit_transform(scores, position, request.step)
        drawn = kernels.sample(
            jax.vmap(jax.random.fold_in)(keys, position),
            scores,
            temperature=request.temperature,
            top_k=sampler.top_k,
            top_p=sampler.top_p,
            impl=policy.impl,
        )
        token, logprob = (x.reshape(rows, slots, 1) for x in sharding.constrain(drawn, BATCH))
        here = running(done)[..., None] & (jnp.arange(budget) == done.length[..., None])
        is_stop = (token == request.stop_ids).any(axis=-1)
        onward = Completions(
            tokens=jnp.where(here, token, done.tokens),
            logprob=jnp.where(here, logprob, done.logprob),
            length=done.length + running(done),
            stopped=done.stopped | (running(done) & is_stop),
        )
        return sharding.constrain(onward, BATCH)

    def decode(carry: tuple[Completions, Any]) -> tuple[Completions, Any]:
        done, cache = sharding.constrain(carry[0], BATCH), carry[1]
        newest = jnp.maximum(done.length - 1, 0)
        hidden, cache = net.apply(
            variables,
            jnp.take_along_axis(done.tokens, newest[..., None], axis=-1)[..., 0],
            request.prompt_length[:, None] + newest,
            attention.decoding(prompt_cache, positions >= 0, newest),
            cache,
        )
        return draw(done, logits(hidden, net.head(variables))), cache

    nothing = Completions(
        tokens=jnp.zeros((rows, slots, budget), int),
        logprob=jnp.zeros((rows, slots, budget)),
        length=jnp.zeros((rows, slots), int),
        stopped=jnp.broadcast_to(request.prompt_length[:, None] == 0, (rows, slots)),
    )
    with policy.tracing():
        empty = jax.tree.map(
            lambda x: sharding.constrain(jnp.zeros(x.shape, x.dtype), *attention.CACHE_LAYOUT),
            sampler.caches(rows, slots, width),
        )
        hidden, prompt_cache = net.apply(
            variables,
            sharding.constrain(request.prompt, BATCH),
            jnp.maximum(positions, 0),
            attention.causal(positions >= 0, policy.impl),
            empty[0],
        )
        first = draw(nothing, jnp.repeat(logits(hidden[:, -1], net.head(variables)), slots, axis=0))
        start = (first, empty[1])
        return jax.lax.while_loop(lambda carry: running(carry[0]).any(), decode, start)[0]
