"""Acting in a learned model, and checking the model against what really happened."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.control.agent import Rollout
from jaxrl.control.collection import Act, Collector, Episodes
from jaxrl.data.transitions import Transition
from jaxrl.envs.environment import Environment
from jaxrl.envs.vector import DeviceVector, Position
from jaxrl.models.world_models import WorldModel

CONTEXT, HORIZON = 5, 15  # steps that a forecast sees, and then predicts
_SHOWN = 3  # episodes


def imagine(
    env: Environment,
    start: tuple[Any, jax.Array],
    act: Act,
    key: jax.Array,
    length: int,
    memory: Callable[[int], Any] = lambda batch: (),
) -> Rollout:
    """Collects `[length, copy]` steps from `[copy]` states and observations of one's choosing."""
    state, observation = start
    count = observation.shape[0]
    zero, collector = (
        jnp.zeros(count),
        Collector(DeviceVector(env, count), env.action_space, memory),
    )
    position = Position((state, zero.astype(int)), observation, zero == 0)
    episodes = Episodes(position, memory(count), zero, zero)
    return collector.rollout(episodes, act, key, jnp.zeros((), int), length)[1]


def forecast(model: WorldModel, params: Any, steps: Transition, key: jax.Array) -> dict[str, Any]:
    """Shows the model the start of each of `[time, copy]` episodes, and then only the actions.

    Gives its mean squared error, that of repeating the last observation, and some of the episodes.
    """

    def one(steps: Transition, key: jax.Array) -> jax.Array:
        def observe(state: Any, now: Any) -> Any:
            key, action, seen = now
            return model.observe(key, state, model.spaces.action.vector(action), seen, params), None

        def predict(state: Any, now: Any) -> Any:
            moved = model.step(now[0], state, now[1], params)
            return moved.state, moved.observation

        keys = jax.random.split(key, len(steps.action) + 1)
        each = keys[1:], steps.action, steps.next_observation
        state = model.begin(keys[0], steps.observation[0], params)
        state = jax.lax.scan(observe, state, [x[:CONTEXT] for x in each])[0]
        return jax.lax.scan(predict, state, [x[CONTEXT:] for x in each])[1]

    steps = jax.tree.map(lambda x: x.swapaxes(0, 1), steps)
    imagined = jax.vmap(one)(steps, jax.random.split(key, len(steps.action)))
    real, mask = steps.next_observation, jnp.cumsum(steps.first, axis=1) == 1

    def error(guess: jax.Array) -> jax.Array:
        squares = ((guess - real[:, CONTEXT:]) ** 2).reshape(len(real), HORIZON, -1)
        return squares.mean(axis=-1).mean(where=mask[:, CONTEXT:])

    return {
        "forecast_error": error(imagined),
        "repeat_error": error(real[:, CONTEXT - 1 : CONTEXT]),
        "shown": {"real": real[:_SHOWN], "imagined": imagined[:_SHOWN], "mask": mask[:_SHOWN]},
    }
