"""Conservative Q-learning, arXiv 2006.04779, and its calibration Cal-QL, arXiv 2303.05479."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.control import critics
from jaxrl.control.agent import Agent, Clock, require_actions
from jaxrl.control.agents.soft import SoftActor, State
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.parts import Coefficient, Count, Fraction, Positive, value_at

_SLOW_ADAM = functools.partial(optax.adam, learning_rate=1e-4)


def cql(
    spaces: Spaces,
    *,
    torso: torsos.Torso = critics.WIDE,
    critic: critics.CriticPart = critics.ensemble,
    optimizer: Optimizer = _SLOW_ADAM,
    conservatism: Coefficient = 5.0,
    target_gap: float | None = None,
    samples: Count = 10,
    calibrated: bool = False,
    target_rate: Fraction = 0.005,
    initial_temperature: Positive = 1.0,
    target_entropy: float = -1.0,
) -> Agent:
    """SAC whose critics pay `conservatism` times the gap from other actions' value to the data's.

    Those are `samples` each of uniform actions, the policy's and its next. With a `target_gap`, a
    learned factor holds the gap there. If `calibrated`, the policy's values are not pushed below
    the return that really followed. Targets take the best of the next actions, without entropy.
    """
    require_actions(spaces, "continuous", "CQL")
    size, judge = spaces.action.size, critic(spaces)
    if calibrated and judge.returns.discount == 1:
        raise UserError("Calibration needs a discount below 1.")
    soft = SoftActor(
        spaces=spaces,
        net=Net(torso(), 2 * size, scale=0.01),
        judge=judge,
        descent=Descent(optimizer),
        target_rate=target_rate,
        initial_temperature=initial_temperature,
        target_entropy=target_entropy,
    )

    def init(key: jax.Array) -> State:
        multiplier = () if target_gap is None else judge.descent.init(jnp.zeros(()))
        return soft.init(key)._replace(multiplier=multiplier)

    def draw(weights: Any, observation: jax.Array, key: jax.Array) -> Any:
        """`[batch * samples]` actions and log-densities."""
        policy = jax.tree.map(lambda x: x.repeat(samples, 0), soft.policy(weights, observation))
        return policy.sample_with_logprob(key)

    def update(state: State, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        keys, backup = jax.random.split(key, 5), judge.returns(sample)
        batch, seen = len(backup.reward), backup.observation.repeat(samples, 0)
        now = draw(state.actor.weights, backup.observation, keys[0])
        later = draw(state.actor.weights, backup.next_observation, keys[1])
        uniform = spaces.action.sample(keys[2], len(seen)), np.float32(-size * np.log(2))
        reached = backup.next_observation.repeat(samples, 0)
        onward = judge.lowest(state.critic, reached, later[0], keys[3]).reshape(batch, -1).max(1)
        floor = sample.return_to_go.repeat(samples) if calibrated else -jnp.inf
        factor = 1.0 if target_gap is None else jnp.exp(jnp.minimum(state.multiplier.weights, 14))

        def penalty(weights: Any, stored: jax.Array) -> Any:
            q = [judge.values(weights, seen, action) for action, _ in (uniform, now, later)]
            held = [q[0], jnp.maximum(q[1], floor), jnp.maximum(q[2], floor)]
            weighed = [own - by[1] for own, by in zip(held, (uniform, now, later), strict=True)]
            each = jnp.stack(weighed).reshape(3, -1, batch, samples)
            gap = jax.nn.logsumexp(each, axis=(0, 3)) - stored
            logged = {"gap": gap} | ({"calibrated": q[1] < floor} if calibrated else {})
            return value_at(conservatism, clock.step) * factor * gap, logged

        fitted, metrics = judge.fit(state.critic, sample, onward, clock.step, penalty)
        if target_gap is not None:
            slope = factor * (target_gap - metrics["gap"].mean())
            state = state._replace(
                multiplier=judge.descent.apply(state.multiplier, slope, clock.step)
            )
        metrics["temperature"] = jnp.exp(state.log_temperature.weights)
        return soft.follow(state._replace(critic=fitted), sample, keys[4], clock), metrics

    return Agent(
        init=init,
        act=soft.act,
        update=update,
        window=judge.returns.window,
        return_discount=judge.returns.discount if calibrated else None,
    )
