"""Samples completions, prefilling each prompt once for its whole group."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import kernels
from jaxrl.kernels.statistics import logits
from jaxrl.language.batch import bucket, pad_left
from jaxrl.language.policy import Policy, Weights, prompt_positions
from jaxrl.models import attention
from jaxrl.run.parts import Part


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
    key: Any
    temperature: Any
    step: Any


@dataclasses.dataclass(frozen=True)
class Sampler:
    """`logit_transform(logits [sequence, vocab], position [sequence], step)` acts first."""

    policy: Policy
    stop_ids: tuple[int, ...]
    max_new_tokens: int
    sample_batch: int
    top_k: int | None = None
    top_p: float | None = None
    logit_transform: Part | None = None

    def __call__(
        self,
        weights: Weights,
        prompts: Sequence[Sequence[int]],
        episode: np.ndarray,
        key: jax.Array,
        *,
        temperature: float,
        step: int,
    ) -> Completions:
        """One row for each of the `[prompt, completion]` episode numbers, on the host."""
        chex.assert_shape(episode, (len(prompts), None))
        if (size := episode.shape[1]) > self.sample_batch:  # then a group takes several rows
            slots = max(n for n in range(1, self.sample_batch + 1) if size % n == 0)
            prompts = [prompt for prompt in prompts for _ in range(size // slots)]
            episode = episode.reshape(-1, slots)
        rows = min(self.sample_batch // episode.shape[1], bucket(len(prompts), 1))
        pieces = []
        for start in range(0, len(prompts), rows):
            real = prompts[start : start + rows]
            numbers = np.resize(episode[start : start + rows], (rows, episode.shape[1]))
            padded = pad_left([*real, *[[]] * (rows - len(real))])
            piece = generate(self, weights, Request(*padded, numbers, key, temperature, step))
            pieces.append([np.concatenate(np.asarray(column)[: len(real)]) for column in piece])
        return Completions(*(np.concatenate(columns) for columns in zip(*pieces, strict=True)))


@functools.partial(jax.jit, static_argnums=0)
def generate(sampler: Sampler, weights: Weights, request: Request) -> Completions:
    """`[prompt, slot, ...]` completions. It ends as soon as every slot has stopped."""
    policy, net, budget = sampler.policy, sampler.policy.network, sampler.max_new_tokens
    chex.assert_rank([request.prompt, request.prompt_length, request.episode], [2, 1, 2])
    (rows, slots), width = request.episode.shape, request.prompt.shape[1]
    variables = policy.variables(weights)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(request.key, request.episode.ravel())
    positions = prompt_positions(request.prompt_length, width)

    def empty_cache(*sizes: int) -> attention.KeyValues:
        zeros = jnp.zeros((net.layers, rows, net.kv_heads, *sizes, net.head_dim), policy.dtype)
        return attention.KeyValues(zeros, zeros)

    def running(done: Completions) -> jax.Array:
        return ~done.stopped & (done.length < budget)

    def draw(done: Completions, scores: jax.Array) -> Completions:
        scores, position = scores.reshape(rows * slots, -1), done.length.ravel()
        if sampler.logit_transform:
            scores = sampler.logit_transform(scores, position, request.step)
        drawn = kernels.sample(
            jax.vmap(jax.random.fold_in)(keys, position),
            scores,
            temperature=request.temperature,
            top_k=sampler.top_k,
            top_p=sampler.top_p,
        )
        token, logprob = (column.reshape(rows, slots, 1) for column in drawn)
        here = running(done)[..., None] & (jnp.arange(budget) == done.length[..., None])
        is_stop = (token == jnp.array(sampler.stop_ids, int)).any(axis=-1)
        return Completions(
            tokens=jnp.where(here, token, done.tokens),
            logprob=jnp.where(here, logprob, done.logprob),
            length=done.length + running(done),
            stopped=done.stopped | (running(done) & is_stop),
        )

    def decode(carry: tuple[Completions, Any]) -> tuple[Completions, Any]:
        done, cache = carry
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
    with policy.precision():
        hidden, prompt_cache = net.apply(
            variables,
            request.prompt,
            jnp.maximum(positions, 0),
            attention.causal(positions >= 0),
            empty_cache(width),
        )
        first = draw(nothing, jnp.repeat(logits(hidden[:, -1], net.head(variables)), slots, axis=0))
        start = (first, empty_cache(slots, budget))
        return jax.lax.while_loop(lambda carry: running(carry[0]).any(), decode, start)[0]
