"""Two ways to train a controller on an expert's episodes: without its labels, and with them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.control.agent import Agent, Clock
from jaxrl.control.frozen import FrozenPart
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net, Params
from jaxrl.ops import reducer
from jaxrl.ops.distributions import Categorical, Normal
from jaxrl.papers.internal_rl.pretraining import ADAMW, labels_of, opened, stream_at, unit
from jaxrl.papers.internal_rl.steering import Mind, Steering
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Coefficient, Count, Natural, value_at


class State(NamedTuple):
    base: Params
    own: Trainable


class Inferred(NamedTuple):
    """`[batch, time, ...]`, with more terms for the loss."""

    code: jax.Array
    switch: jax.Array
    terms: dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Controller(Agent):
    """`infer(weights, stream, sample, key, step)` explains an expert's steps by `codes`."""

    steering: Steering
    codes: Box | Discrete
    infer: Callable[..., Inferred]


def metacontroller(
    spaces: Spaces,
    *,
    base: FrozenPart,
    depth: Natural | None = None,
    code: Count = 8,
    rank: Count = 16,
    hidden: Count = 32,
    kl_weight: Coefficient = 0.1,
    optimizer: Optimizer = ADAMW,
) -> Agent:
    """An encoder that sees the whole episode proposes codes, and a causal switch lets them in.

    Nothing asks the switch to be sparse. But every proposal pays its KL, so to hold a code is
    cheaper than to send it again.
    """
    net, weights, depth = opened(base, spaces, depth)
    steering, width = Steering(net, depth, code, rank, hidden), net.transformer.width
    reader = Net(torsos.recurrent(width=hidden, encoder=lambda: torsos.mlp(widths=[])), hidden)
    encoder = Net(torsos.mlp(widths=[2 * hidden], activation="relu"), 2 * code, scale=0.1)

    def init(key: jax.Array) -> Params:
        keys = jax.random.split(key, 3)
        return steering.init(keys[0]) | {
            "reader": reader.init(keys[1], (width,)),
            "encoder": encoder.init(keys[2], (width,), (hidden,), (hidden,)),
        }

    def summaries(own: Params, stream: jax.Array, first: jax.Array) -> jax.Array:
        """`[batch, time, hidden]`, the same all through an episode."""
        blank, episode = reader.memory(len(first)), first.cumsum(axis=1)
        read = reader.unroll(own["reader"], blank, unit(stream).swapaxes(0, 1), first.T)[1]
        same = episode[:, :, None] == episode[:, None]
        return same / same.sum(axis=2, keepdims=True) @ read.swapaxes(0, 1)

    def infer(own: Params, stream: jax.Array, sample: Sequences, key: Any, step: Any) -> Inferred:
        first = sample.steps.first
        history = steering.histories(own, stream, first)
        inputs = unit(stream), history, summaries(own, stream, first)
        outputs = encoder(own["encoder"], *(jax.lax.collapse(x, 0, 2) for x in inputs))
        mean, log_std = jnp.split(outputs.reshape(*first.shape, -1), 2, axis=2)

        def gate(held: jax.Array, now: Any) -> Any:
            stream, history, proposal, first = now
            switch = jnp.where(
                first, 1, jax.nn.sigmoid(steering.switch(own, stream, history, held))
            )
            held = switch[:, None] * proposal + (1 - switch[:, None]) * held
            return held, (held, switch)

        steps = _swapped((stream, history, Normal(mean, log_std).sample(key), first))
        codes, switch = _swapped(jax.lax.scan(gate, jnp.zeros((len(first), code)), steps)[1])
        kl = ((mean**2 + jnp.exp(2 * log_std) - 1) / 2 - log_std).sum(axis=2)
        return Inferred(codes, switch, {"kl": (kl, value_at(kl_weight, step))})

    return _controller(steering, weights, Box(-jnp.inf, jnp.inf, (code,)), init, infer, optimizer)


def supervised_controller(
    spaces: Spaces,
    *,
    base: FrozenPart,
    depth: Natural | None = None,
    labels: Count = 4,
    rank: Count = 16,
    hidden: Count = 32,
    optimizer: Optimizer = ADAMW,
) -> Agent:
    """The code is the expert's label, and the switch is taught when that changes."""
    net, weights, depth = opened(base, spaces, depth)
    steering = Steering(net, depth, labels, rank, hidden)

    def infer(own: Params, stream: jax.Array, sample: Sequences, key: Any, step: Any) -> Inferred:
        codes, first = labels_of(sample, labels), sample.steps.first
        inputs = stream, steering.histories(own, stream, first), jnp.roll(codes, 1, axis=1)
        logits = steering.switch(own, *(jax.lax.collapse(x, 0, 2) for x in inputs))
        logits = logits.reshape(first.shape)
        loss = optax.sigmoid_binary_cross_entropy(logits, boundaries(sample)) * ~first
        switch = jnp.where(first, 1, jax.nn.sigmoid(logits))
        return Inferred(codes, switch, {"switch_loss": (loss, 1.0)})

    return _controller(steering, weights, Discrete(labels), steering.init, infer, optimizer)


def boundaries(sample: Sequences) -> jax.Array:
    """`[batch, time]`: the steps within an episode at which the label is a new one."""
    return (sample.label != jnp.roll(sample.label, 1, axis=1)) & ~sample.steps.first


def _controller(
    steering: Steering,
    base: Params,
    codes: Box | Discrete,
    init: Callable[[jax.Array], Params],
    infer: Callable[..., Inferred],
    optimizer: Optimizer,
) -> Controller:
    descent = Descent(optimizer, 1.0)

    def act(state: State, mind: Mind, observation: jax.Array, key: Any, step: Any) -> Any:
        """It is told no task, so it keeps the code 0."""
        mind, _ = steering.perceive(state.base, state.own.weights, mind, observation)
        mind, logits = steering.decide(state.base, state.own.weights, mind)
        return mind, Categorical(logits).mode() if key is None else Categorical(logits).sample(key)

    def update(state: State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        stream = stream_at(steering.net, state.base, sample, steering.depth)

        def loss(own: Params) -> Any:
            found = infer(own, stream, sample, key, clock.step)
            policy = Categorical(steering.logits(state.base, own, stream, found.code, sample))
            surprise = -policy.logprob(sample.steps.action)
            total, logged = reducer.reduce_where(
                sample.from_start, policy_loss=(surprise, 1.0), **found.terms
            )
            return total, logged | ({} if sample.label is None else _alignment(found, sample))

        own, metrics = descent.minimise(state.own, loss, clock.step)
        return state._replace(own=own), metrics

    return Controller(
        init=lambda key: State(base, descent.init(init(key))),
        act=act,
        update=update,
        window=steering.net.context,
        memory=steering.blank,
        steering=steering,
        codes=codes,
        infer=infer,
    )


def _alignment(found: Inferred, sample: Sequences) -> dict[str, jax.Array]:
    """How often the switch passes a half, at boundaries and between them. It is only logged."""
    at, later = boundaries(sample), sample.from_start & ~sample.steps.first
    hit, stray = (
        ((found.switch >= 0.5) & where).sum() / jnp.maximum(where.sum(), 1)
        for where in (later & at, later & ~at)
    )
    return {"switch_at_boundaries": hit, "switch_elsewhere": stray, "switch_contrast": hit - stray}


def _swapped(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)
