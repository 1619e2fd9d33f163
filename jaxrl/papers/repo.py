"""RePo, arXiv 2309.00082: a state that predicts reward, and is told as little else as will do."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.envs import catalogue, wrappers
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box
from jaxrl.errors import UserError
from jaxrl.models.latents import Objective, ObjectivePart, Terms
from jaxrl.run.descent import Descent, Optimizer, Trainable
from jaxrl.run.parts import Count, Fraction, NonNegative, Positive

__all__ = ["bottleneck", "distracted", "probed"]

_ADAM = functools.partial(optax.adam, learning_rate=1e-4)


def bottleneck(
    *,
    budget: NonNegative = 3.0,
    initial_price: Positive = 1e-5,
    prior_share: Fraction = 5 / 6,
    optimizer: Optimizer = _ADAM,
) -> Objective:
    """An rssm's objective: a learned price holds the KL from prior to posterior at `budget` nats.

    `prior_share` of that gradient trains the prior. The decoder only probes the state.
    """
    descent = Descent(optimizer)

    def loss(log_price: Trainable, terms: Terms, step: jax.Array) -> Any:
        kl = prior_share * terms.dynamics + (1 - prior_share) * terms.representation
        price = jnp.exp(log_price.weights)
        excess = jax.lax.stop_gradient(kl.mean(where=terms.mask)) - budget
        total = price * (kl - budget) + terms.observation.sum(axis=-1)
        logged = {"kl_price": price, "over_budget": excess > 0}
        return descent.apply(log_price, -excess, step), total, logged

    return Objective(loss, lambda: descent.init(jnp.log(jnp.float32(initial_price))), False)


def distracted(*, env: catalogue.EnvPart, size: Count = 8, persistence: Fraction = 0.98) -> Any:
    """Adds `size` entries to a vector observation, which drift whatever the agent does."""
    plain = catalogue.build(env)
    if not isinstance(plain, Environment) or len(plain.observation_space.shape) != 1:
        raise UserError("Distractors need an env that steps on the device, and shows a vector.")

    def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        keys = jax.random.split(key)
        (state, seen), drift = plain.reset(keys[0], params), jax.random.normal(keys[1], (size,))
        return (state, drift), jnp.append(seen, drift)

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        keys = jax.random.split(key)
        moved, kick = (
            plain.step(keys[0], state[0], action, params),
            jax.random.normal(keys[1], (size,)),
        )
        drift = persistence * state[1] + (1 - persistence**2) ** 0.5 * kick
        return moved._replace(
            state=(moved.state, drift), observation=jnp.append(moved.observation, drift)
        )

    space = Box(-np.inf, np.inf, (plain.observation_space.size + size,))
    return wrappers.around(plain, observation_space=space, reset=reset, step=step)


def probed(*, objective: ObjectivePart, size: Count = 8) -> Objective:
    """Also logs the decoder's error on the last `size` entries, and on the others."""
    own = objective()

    def loss(state: Any, terms: Terms, step: jax.Array) -> Any:
        state, total, logged = own.loss(state, terms, step)
        errors = jnp.split(terms.observation, [terms.observation.shape[-1] - size], axis=-1)
        task, distractor = (e.mean(axis=-1).mean(where=terms.mask) for e in errors)
        return state, total, logged | {"task_error": task, "distractor_error": distractor}

    return own._replace(loss=loss)
