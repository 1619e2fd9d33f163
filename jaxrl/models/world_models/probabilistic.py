"""A bootstrapped ensemble of Gaussian networks, as in PETS (1805.12114) and MBPO (1906.08253)."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.data.replay import Sequences
from jaxrl.envs.environment import Step
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.models.world_models.interface import Extent, Flat, WorldModel
from jaxrl.ops.moments import Moments
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count

_TORSO = functools.partial(torsos.mlp, widths=(200,) * 4, activation="silu")
_ADAM = functools.partial(optax.adam, learning_rate=1e-3)
_POISSON = np.cumsum(1 / np.cumprod([1, *range(1, 8)])) / np.e  # its CDF, at a mean of 1
_FORGETTING = 0.02  # of held-out errors, at each update


class _Params(NamedTuple):
    """`held_out` is `[member]`. An outcome is the change of the observation, then the reward."""

    members: Trainable
    inputs: Moments
    outcomes: Moments
    extent: Extent
    held_out: jax.Array
    endings: jax.Array


@dataclasses.dataclass(frozen=True)
class _Ensemble(WorldModel):
    net: Net
    descent: Descent
    size: int
    elites: int

    def init(self, key: jax.Array) -> _Params:
        width = self.spaces.observation.size
        shape = (width + self.spaces.action.size,)
        # Not `vmap`, under which orthogonal initialisers can deadlock on a CPU.
        nets = jax.lax.map(lambda k: self.net.init(k, shape), jax.random.split(key, self.size))
        bounds = {"floor": jnp.full(width + 1, -10.0), "ceiling": jnp.full(width + 1, 0.5)}
        return _Params(
            self.descent.init({"nets": nets, **bounds}),
            Moments.empty(shape),
            Moments.empty((width + 1,)),
            Extent.empty(width + 1),
            jnp.zeros(self.size),
            jnp.zeros((), bool),
        )

    def update(self, params: _Params, sample: Sequences, key: jax.Array, step: jax.Array) -> Any:
        data = Flat.of(sample, self.spaces)
        inputs = jnp.column_stack([data.observation, data.action])
        outcomes = jnp.column_stack([data.reached - data.observation, data.reward])
        new = params._replace(
            inputs=params.inputs.add(inputs),
            outcomes=params.outcomes.add(outcomes),
            extent=params.extent.add(jnp.column_stack([data.reached, data.reward])),
            endings=params.endings | data.terminated.any(),
        )
        params = optax.tree.where(jnp.isfinite(inputs.sum() + outcomes.sum()), new, params)
        copies, target = self._copies(sample.start), _standard(outcomes, params.outcomes)

        def loss(weights: Any) -> tuple[jax.Array, jax.Array]:
            mean, log_variance, ending = self._predict(weights, _standard(inputs, params.inputs))
            error = (mean - target) ** 2
            each = (error * jnp.exp(-log_variance) + log_variance).mean(axis=-1)
            each += optax.sigmoid_binary_cross_entropy(ending, data.terminated)
            width = (weights["ceiling"] - weights["floor"]).sum()
            return (each * copies).mean(axis=1).sum() + 0.01 * width, error.mean(axis=-1)

        members, error = self.descent.minimise(params.members, loss, step)
        unseen = (copies == 0) & jnp.isfinite(error)
        held_out = jnp.where(unseen, error, 0).sum(axis=1) / jnp.maximum(unseen.sum(axis=1), 1)
        tracked = optax.incremental_update(held_out, params.held_out, _FORGETTING)
        return params._replace(members=members, held_out=tracked), {"model_error": held_out}

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array, params: _Params) -> Step:
        choosing, jitter = jax.random.split(key)
        inputs = jnp.append(state, self.spaces.action.vector(action))
        every = self._predict(params.members.weights, _standard(inputs, params.inputs)[None])
        member = jax.random.choice(choosing, jnp.argsort(params.held_out)[: self.elites])
        mean, log_variance, ending = (each[member, 0] for each in every)
        drawn = mean + jnp.exp(log_variance / 2) * jax.random.normal(jitter, mean.shape)
        outcome = params.outcomes.mean + drawn * _deviation(params.outcomes)
        outcome = params.extent.clip(outcome + jnp.append(state, 0))
        reached = outcome[:-1].reshape(state.shape)
        return Step(reached, reached, outcome[-1], params.endings & (ending > 0))

    def _predict(self, weights: Any, inputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """`[member, batch, outcome]` means and log-variances, and `[member, batch]` logits."""
        outputs = jax.vmap(self.net, (0, None))(weights["nets"], inputs)
        mean, raw = jnp.split(outputs[..., :-1], 2, axis=-1)
        below = weights["ceiling"] - jax.nn.softplus(weights["ceiling"] - raw)
        return mean, weights["floor"] + jax.nn.softplus(below - weights["floor"]), outputs[..., -1]

    def _copies(self, place: jax.Array) -> jax.Array:
        """`[member, batch]`: how often each transition is in each member's bootstrap sample.

        That depends only on its place in replay, so a member never learns from those it holds out.
        """
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), place)
        uniform = jax.vmap(lambda key: jax.random.uniform(key, (self.size,)), out_axes=1)(keys)
        return (uniform[..., None] > _POISSON).sum(axis=-1)


def ensemble(
    spaces: Spaces,
    *,
    size: Count = 7,
    elites: Count = 5,
    torso: torsos.Torso = _TORSO,
    optimizer: Optimizer = _ADAM,
) -> WorldModel:
    """`size` networks predict the change of the observation, the reward and termination.

    Each step is drawn from one of the `elites` with the lowest error on data that they never saw.
    """
    if elites > size:
        raise UserError(f"The model's elites ({elites}) exceed its size ({size}).")
    net = Net(torso(), 2 * (spaces.observation.size + 1) + 1, scale=0.1)
    return _Ensemble(spaces, net, Descent(optimizer), size, elites)


def _deviation(moments: Moments) -> jax.Array:
    return jnp.sqrt(moments.variance + 1e-10)


def _standard(values: jax.Array, moments: Moments) -> jax.Array:
    return (values - moments.mean) / _deviation(moments)
