"""The recurrent state-space model of DreamerV3, arXiv 2301.04104."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from jaxrl.data.replay import Sequences
from jaxrl.envs.environment import Step
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models import latents, optimizers, value_heads
from jaxrl.models.world_models import layers
from jaxrl.models.world_models.interface import WorldModel
from jaxrl.ops.symlog import symexp, symlog
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count, Range


class Latent(NamedTuple):
    """The deterministic and the random part of a state."""

    memory: jax.Array
    code: jax.Array

    @property
    def features(self) -> jax.Array:
        return jnp.concatenate(self, axis=-1)


class Arrivals(NamedTuple):
    """`[batch, time]` observations, each with the action vector and the reward that led to it.

    An episode's first and last observations both have a place. Where one `begins`, as a sequence
    does too, nothing led to it.
    """

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    begins: jax.Array
    mask: jax.Array

    @classmethod
    def of(cls, sample: Sequences, spaces: Spaces) -> "Arrivals":
        """One more than the transitions. Each new episode takes a place from the end."""

        def one(steps: Any, written: jax.Array) -> Arrivals:
            reached_at = jnp.cumsum(1 + steps.first.at[0].set(True)) - 1
            places = jnp.arange(len(written) + 1)
            index = (reached_at < places[:, None]).sum(axis=1)
            begins, own = reached_at[index] > places, jax.tree.map(lambda x: x[index], steps)
            return cls(
                jax.vmap(jnp.where)(begins, own.observation, own.next_observation),
                spaces.action.vector(own.action) * ~begins[:, None],
                own.reward * ~begins,
                own.terminated & ~begins,
                begins,
                written[index],
            )

        return jax.vmap(one)(sample.steps, sample.written)


class Params(NamedTuple):
    networks: Trainable
    objective: Any


class Lesson(NamedTuple):
    """What a pass over a sample gives besides its loss. `states` are `[batch, time]` posteriors."""

    states: Latent
    objective: Any
    metrics: dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class RSSM(WorldModel):
    """Methods that take `weights` also take any leading axes."""

    nets: Mapping[str, nn.Module]
    memory: int
    code: latents.Code
    objective: latents.Objective
    rewards: value_heads.ValueHead
    descent: Descent
    length: int
    discount: float

    @property
    def window(self) -> int:
        return self.length

    def init(self, key: jax.Array) -> Params:
        state, seen = self.blank(), jnp.zeros(self.spaces.observation.shape)
        embedded = jax.eval_shape(self.nets["encoder"].init_with_output, key, seen)[0]
        inputs = {
            "encoder": [seen],
            "core": [*state, jnp.zeros(self.spaces.action.size)],
            "prior": [state.memory],
            "posterior": [jnp.zeros(self.memory + embedded.size)],
            "decoder": state,
            "reward": [state.features],
            "onward": [state.features],
        }
        keys = dict(zip(inputs, jax.random.split(key, len(inputs)), strict=True))
        weights = {name: self.nets[name].init(keys[name], *inputs[name])["params"] for name in keys}
        return Params(self.descent.init(weights), self.objective.init())

    def blank(self) -> Latent:
        return Latent(jnp.zeros(self.memory), jnp.zeros(self.code.size))

    def observe(
        self, key: Any, state: Latent, action: jax.Array, observation: jax.Array, params: Params
    ) -> Latent:
        weights = params.networks.weights
        embedded = self._run(weights, "encoder", observation)
        return self._correct(weights, key, state, action, embedded)[0]

    def step(self, key: jax.Array, state: Latent, action: jax.Array, params: Params) -> Step:
        weights = params.networks.weights
        state = self.advance(weights, key, state, action)
        decoded = self._run(weights, "decoder", *state)
        seen = decoded if self._sees_images else symexp(decoded)
        ends = self.onward(weights, state.features) < self.discount / 2
        return Step(state, seen, self.reward(weights, state.features), ends)

    def update(self, params: Params, sample: Sequences, key: jax.Array, step: jax.Array) -> Any:
        data = Arrivals.of(sample, self.spaces)
        networks, lesson = self.descent.minimise(
            params.networks, lambda w: self.study(w, params.objective, data, key, step), step
        )
        return Params(networks, lesson.objective), lesson.metrics

    def advance(self, weights: Any, key: jax.Array, state: Latent, action: jax.Array) -> Latent:
        """A draw of the next state, from the prior."""
        memory = self._run(weights, "core", *state, self.spaces.action.vector(action))
        return Latent(memory, self.code.sample(key, self._run(weights, "prior", memory)))

    def reward(self, weights: Any, features: jax.Array) -> jax.Array:
        """On arriving in a state."""
        return self.rewards.mean(self._run(weights, "reward", features))

    def onward(self, weights: Any, features: jax.Array) -> jax.Array:
        """The discount, times the chance that the episode goes on."""
        return nn.sigmoid(self._run(weights, "onward", features)[..., 0])

    def study(
        self, weights: Any, objective: Any, data: Arrivals, key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Lesson]:
        """The model's loss on a sample. `objective` is the objective's state."""
        states, posterior = self._filter(weights, data, key)
        prior, features = self._run(weights, "prior", states.memory), states.features
        decoded = self._run(
            weights, "decoder", *(states if self.objective.reconstructs else stop_gradient(states))
        )
        error = decoded - (data.observation if self._sees_images else symlog(data.observation))
        terms = latents.Terms(
            observation=(error**2).reshape(*data.mask.shape, -1),
            dynamics=self.code.divergence(stop_gradient(posterior), prior),
            representation=self.code.divergence(posterior, stop_gradient(prior)),
            mask=data.mask,
        )
        objective, shaping, metrics = self.objective.loss(objective, terms, step)
        reward = self.rewards.loss(self._run(weights, "reward", features), data.reward)
        reward *= ~data.begins
        onward = optax.sigmoid_binary_cross_entropy(
            self._run(weights, "onward", features)[..., 0], self.discount * ~data.terminated
        )
        chex.assert_equal_shape([shaping, reward, onward, data.mask])
        logged = {
            "observation_loss": terms.observation.sum(axis=-1),
            "reward_loss": reward,
            "continue_loss": onward,
            "kl": terms.dynamics,
        }
        metrics |= {name: values.mean(where=data.mask) for name, values in logged.items()}
        return (shaping + reward + onward).mean(where=data.mask), Lesson(states, objective, metrics)

    def _filter(self, weights: Any, data: Arrivals, key: jax.Array) -> tuple[Latent, jax.Array]:
        def one(state: Latent, now: Any) -> Any:
            key, begins, action, embedded = now
            state = jax.tree.map(lambda x: x * ~begins[:, None], state)
            state, outputs = self._correct(weights, key, state, action, embedded)
            return state, (state, outputs)

        def swap(tree: Any) -> Any:
            return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

        batch, time = data.mask.shape
        inputs = swap((data.begins, data.action, self._run(weights, "encoder", data.observation)))
        start = jax.tree.map(lambda x: jnp.tile(x, (batch, 1)), self.blank())
        return swap(jax.lax.scan(one, start, (jax.random.split(key, time), *inputs))[1])

    def _correct(
        self, weights: Any, key: Any, state: Latent, action: jax.Array, embedded: jax.Array
    ) -> tuple[Latent, jax.Array]:
        memory = self._run(weights, "core", *state, action)
        outputs = self._run(weights, "posterior", jnp.concatenate([memory, embedded], axis=-1))
        return Latent(memory, self.code.sample(key, outputs)), outputs

    def _run(self, weights: Any, name: str, *inputs: jax.Array) -> Any:
        return self.nets[name].apply({"params": weights[name]}, *inputs)

    @property
    def _sees_images(self) -> bool:
        return bool(layers.halvings(self.spaces.observation.shape))


def rssm(
    spaces: Spaces,
    *,
    memory: Count = 512,
    blocks: Count = 8,
    width: Count = 64,
    mlp_layers: Count = 3,
    channels: Count = 4,
    code: latents.CodePart = latents.categorical,
    objective: latents.ObjectivePart = latents.reconstruction,
    reward: value_heads.Value = value_heads.symexp_two_hot,
    optimizer: Optimizer = optimizers.laprop,
    window: Count = 64,
    discount: Annotated[float, Range(above=0, at_most=1)] = 1 - 1 / 333,
) -> RSSM:
    """Its state is `memory` numbers of a GRU in `blocks`, and a random `code`.

    Images, `[height, width, channel]` and 8 pixels a side or more, pass through convolutions with
    multiples of `channels`. Other observations pass through `mlp_layers` of `width`. It
    learns from sequences of `window` steps.
    """
    if memory % blocks:
        raise UserError(f"The model's blocks ({blocks}) must divide its memory ({memory}).")
    sizes, random, rewards = (
        (spaces.observation.shape, mlp_layers, width, channels),
        code(),
        reward(),
    )
    nets = {
        "encoder": layers.Encoder(*sizes),
        "core": layers.BlockGRU(blocks, width),
        "prior": layers.MLP(2, width, random.outputs),
        "posterior": layers.MLP(1, width, random.outputs),
        "decoder": layers.Decoder(*sizes, blocks),
        "reward": layers.MLP(1, width, rewards.size, scale=0.0),
        "onward": layers.MLP(1, width, 1),
    }
    descent = Descent(optimizer)
    return RSSM(spaces, nets, memory, random, objective(), rewards, descent, window, discount)
