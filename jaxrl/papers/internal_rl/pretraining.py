"""The base model, which predicts an expert's actions, and probes of what it then holds."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.control.agent import Agent, Clock, require_actions
from jaxrl.control.frozen import FrozenPart
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models.nets import Params
from jaxrl.models.observers import Observer
from jaxrl.models.transformer import Transformer
from jaxrl.ops import reducer
from jaxrl.ops.distributions import Categorical
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count, Natural, NonNegative, Part

ADAMW = functools.partial(optax.adamw, learning_rate=1e-3, weight_decay=0.03)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Predictor(Agent):
    observer: Observer


def predictor(
    spaces: Spaces,
    *,
    width: Count = 256,
    layers: Count = 6,
    heads: Count = 4,
    kv_heads: Count = 4,
    mlp_width: Count = 512,
    context: Count = 100,
    forecast_weight: NonNegative = 0.01,
    optimizer: Optimizer = ADAMW,
) -> Agent:
    """A transformer over `context` observations, which predicts the action and the next one."""
    require_actions(spaces, "discrete", "The predictor")
    if width % (2 * heads) or heads % kv_heads:
        raise UserError("The predictor's kv_heads must divide heads, and twice heads its width.")
    sizes: Any = {"width": width, "layers": layers, "heads": heads, "kv_heads": kv_heads}
    sizes |= {
        "vocab_size": spaces.observation.size,
        "head_dim": width // heads,
        "small": width <= 64,
    }
    net = Observer(
        Transformer(**sizes, mlp_width=mlp_width, tied=False), spaces.action.size, context
    )
    flags, descent = spaces.observation.dtype == bool, Descent(optimizer, 1.0)
    surprise = optax.sigmoid_binary_cross_entropy if flags else optax.l2_loss

    def act(state: Trainable, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        memory, logits = net.step(state.weights, memory, observation)
        policy = Categorical(logits)
        return memory, policy.mode() if key is None else policy.sample(key)

    def update(state: Trainable, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        steps = sample.steps

        def loss(weights: Params) -> Any:
            logits, forecast = net.heads(weights, stream_at(net, weights, sample, layers))
            errors = surprise(forecast, jax.lax.collapse(steps.next_observation, 2)).sum(axis=2)
            return reducer.reduce_where(
                sample.from_start,
                policy_loss=(-Categorical(logits).logprob(steps.action), 1.0),
                forecast_loss=(errors, forecast_weight),
            )

        return descent.minimise(state, loss, clock.step)

    return _Predictor(
        init=lambda key: descent.init(net.init(key)),
        act=act,
        update=update,
        window=context,
        memory=net.memory,
        observer=net,
    )


def probe(
    spaces: Spaces,
    *,
    base: FrozenPart,
    depth: Natural | None = None,
    labels: Count = 4,
    optimizer: Optimizer = ADAMW,
) -> Agent:
    """Reads the expert's label off the stream after `depth` layers, by default half, linearly."""
    net, weights, depth = opened(base, spaces, depth)
    descent, width = Descent(optimizer), net.transformer.width

    def init(key: jax.Array) -> Trainable:
        return descent.init({"kernel": jnp.zeros((width, labels)), "bias": jnp.zeros(labels)})

    def act(state: Trainable, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        memory, logits = net.step(weights, memory, observation)
        return memory, logits.argmax(axis=1)

    def update(state: Trainable, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        stream, label = unit(stream_at(net, weights, sample, depth)), labels_of(sample, labels)

        def loss(own: Params) -> Any:
            guess = Categorical(stream @ own["kernel"] + own["bias"])
            return reducer.reduce_where(
                sample.from_start,
                probe_loss=(-(jax.nn.log_softmax(guess.logits) * label).sum(axis=2), 1.0),
                probe_accuracy=(guess.mode() == sample.label, None),
            )

        return descent.minimise(state, loss, clock.step)

    return Agent(init=init, act=act, update=update, window=net.context, memory=net.memory)


@dataclasses.dataclass(frozen=True)
class _Pretrained(Observer):
    weights: Params

    def init(self, key: jax.Array, *shapes: tuple[int, ...]) -> Params:
        return self.weights


def pretrained(spaces: Spaces, *, base: FrozenPart) -> Observer:
    """The base model as the actor of `critic_free`, for RL on its raw actions."""
    net, weights, _ = opened(base, spaces, None)
    return _Pretrained(net.transformer, net.outputs, net.context, weights)


def opened(base: Part, spaces: Spaces, depth: int | None) -> tuple[Observer, Params, int]:
    frozen = base()
    if not isinstance(frozen.agent, _Predictor) or frozen.normalises:
        raise UserError("`base` must be a stage of internal_rl.predictor, with no normalisers.")
    frozen.spaces.require(spaces, "the base's", "This environment")
    net = frozen.agent.observer
    if (depth or 0) > net.transformer.layers:
        raise UserError(f"The depth {depth} is past the base's {net.transformer.layers} layers.")
    return net, frozen.state.weights, net.transformer.layers // 2 if depth is None else depth


def stream_at(net: Observer, weights: Params, sample: Sequences, depth: int) -> jax.Array:
    """`[batch, time, width]`."""
    stream = net.embed(weights, sample.steps.observation)
    return net.through(weights, stream, net.packed(sample.steps.first), slice(depth))[0]


def unit(stream: jax.Array) -> jax.Array:
    return stream * jax.lax.rsqrt((stream**2).mean(axis=-1, keepdims=True) + 1e-6)


def labels_of(sample: Sequences, count: int) -> jax.Array:
    """One-hot. A label past `count` gives NaN, so that the run stops and does not ignore it."""
    if sample.label is None:
        raise UserError("This agent learns from an expert's labels, so it needs control.Imitation.")
    return jnp.eye(count).at[sample.label].get(mode="fill")
