"""A steered model and its world together, as an environment whose actions are codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.control.agent import Agent, require_actions
from jaxrl.control.frozen import FrozenPart
from jaxrl.control.imitation import Imitation
from jaxrl.control.normalisers import Normalisers
from jaxrl.envs import wrappers
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.spaces import Box, Spaces
from jaxrl.envs.vector import strong
from jaxrl.errors import UserError
from jaxrl.papers.internal_rl.controllers import Controller
from jaxrl.papers.internal_rl.pretraining import stream_at, unit
from jaxrl.papers.internal_rl.steering import Mind
from jaxrl.run.parts import Count, Fraction, Natural
from jaxrl.run.results import Run


class _Hold(NamedTuple):
    """One code's stretch so far."""

    key: jax.Array
    world: Any
    mind: Mind
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    switched: jax.Array
    length: jax.Array


def steered(
    *,
    env: wrappers.Inner,
    controller: FrozenPart,
    threshold: Fraction = 0.5,
    longest: Count | None = None,
) -> Environment:
    """A step holds a code until the switch reaches `threshold`, or for `longest` of `env`'s steps.

    It pays their rewards together, and shows the model's stream. A threshold of 0 always switches.
    """
    world, frozen = wrappers.opened(env, "steered"), controller()
    if not isinstance(frozen.agent, Controller) or frozen.normalises:
        raise UserError("`controller` must be a stage of one of internal_rl's two controllers.")
    own = Spaces(world.observation_space, world.action_space)
    frozen.spaces.require(own, "its controller's", "The env of steered")
    steering, codes = frozen.agent.steering, frozen.agent.codes
    weights = frozen.state.base, frozen.state.own.weights

    def perceive(mind: Mind, observation: Any) -> tuple[Mind, jax.Array]:
        seen = jnp.asarray(observation, world.observation_space.dtype)[None]
        return steering.perceive(*weights, mind, Normalisers({}).observation({}, seen))

    def reset(key: jax.Array, params: Any) -> tuple[Any, jax.Array]:
        state, observation = world.reset(key, params)
        mind, _ = perceive(steering.blank(1), observation)
        return (strong(state), (mind, jnp.full(2, jnp.nan))), unit(mind.stream[0])

    def step(key: jax.Array, state: Any, action: jax.Array, params: Any) -> Step:
        def one(hold: _Hold) -> _Hold:
            key, choosing, moving = jax.random.split(hold.key, 3)
            mind, logits = steering.decide(*weights, hold.mind)
            move = world.action_space.from_agent(jax.random.categorical(choosing, logits[0]))
            moved = world.step(moving, hold.world, move, params)
            (mind, switch), age = perceive(mind, moved.observation), mind.memory.age[0]
            ends = jnp.asarray(moved.terminated), (age >= world.max_steps) | moved.truncated
            reward, switched = hold.reward + moved.reward, switch[0] >= threshold
            return _Hold(key, strong(moved.state), mind, reward, *ends, switched, hold.length + 1)

        def goes_on(hold: _Hold) -> jax.Array:
            over = hold.terminated | hold.truncated | hold.switched
            return ~over & (hold.length < (longest or world.max_steps))

        mind, no = state[1][0]._replace(code=codes.vector(action)[None]), jnp.zeros((), bool)
        start = _Hold(key, state[0], mind, jnp.zeros(()), no, no, no, jnp.zeros(()))
        end = jax.lax.while_loop(goes_on, one, start)
        own, seen = (end.mind, jnp.array([end.length, end.switched])), unit(end.mind.stream[0])
        return Step((end.world, own), seen, end.reward, end.terminated, end.truncated)

    return wrappers.around(
        world,
        observation_space=Box(-np.inf, np.inf, (steering.net.transformer.width,)),
        action_space=codes,
        reset=reset,
        step=step,
        logs=lambda own: {"code_held": own[1][0], "ended_by_switch": own[1][1]},
    )


def in_order(spaces: Spaces, *, actions: Sequence[Natural]) -> Agent:
    """Takes these actions in turn and learns nothing: to see whether controllers compose."""
    require_actions(spaces, "discrete", "in_order")
    if not actions or max(actions) >= spaces.action.size:
        raise UserError(f"in_order needs one or more actions below {spaces.action.size}.")

    def act(state: Any, taken: jax.Array, observation: jax.Array, key: Any, step: Any) -> Any:
        return taken + 1, jnp.asarray(actions)[jnp.minimum(taken, len(actions) - 1)]

    return Agent(
        init=lambda key: (),
        act=act,
        update=lambda state, rollout, key, clock: (state, {}),
        memory=lambda batch: jnp.zeros(batch, int),
    )


def along_an_episode(run: Run, *, episode: int = 0) -> dict[str, np.ndarray]:
    """A controller's run on a new episode of the expert: each step's `switch`, `code`, `label`
    and `observation`.
    """
    with run._restored(None, {}) as (experiment, state, step, _):

        @jax.jit
        def explain(arrays: Any, key: jax.Array) -> Any:
            found = isinstance(experiment, Imitation) and experiment.example(arrays, key)
            if not (found and isinstance(agent := found[0], Controller)):
                raise UserError(f"{run.path} is not a controller's run.")
            sample, (base, own) = found[1], arrays["agent"]
            stream = stream_at(agent.steering.net, base, sample, agent.steering.depth)
            return sample, agent.infer(own.weights, stream, sample, key, step)[:2]

        arrays = jax.tree.map(lambda x: x[0], state.arrays)
        sample, (code, switch) = jax.device_get(explain(arrays, jax.random.key(episode)))
    found = {"switch": switch, "code": code, "label": sample.label}
    found |= {"observation": sample.steps.observation}
    return {name: values[0][sample.mask[0]] for name, values in found.items()}
