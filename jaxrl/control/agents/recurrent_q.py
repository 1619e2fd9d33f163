"""Q-learning over histories, as in Deep Recurrent Q-Learning, arXiv 1507.06527."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.control import targets
from jaxrl.control.agent import Agent, Clock, epsilon_greedy, require_actions
from jaxrl.control.critics import ADAM, Tracked
from jaxrl.data.replay import Sequences
from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops import reducer
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.parts import Coefficient, Count, Fraction, Positive, value_at


def drqn(
    spaces: Spaces,
    *,
    torso: torsos.Torso = torsos.recurrent,
    window: Count = 64,
    discount: Fraction = 0.99,
    bootstrap: targets.Bootstrap = targets.double_q,
    optimizer: Optimizer = ADAM,
    max_grad_norm: Positive | None = 10.0,
    epsilon: Coefficient = 0.05,
    target_rate: Fraction = 0.02,
) -> Agent:
    """Learns from `window` steps of replay, but only from episodes that begin among them.

    So every memory is exact. Make `window` about twice as long as an episode.
    """
    require_actions(spaces, "discrete", "DRQN")
    net, descent = Net(torso(), spaces.action.size), Descent(optimizer, max_grad_norm)

    def act(state: Tracked, memory: Any, observation: jax.Array, key: Any, step: Any) -> Any:
        memory, values = net.step(state.online.weights, memory, observation)
        return memory, epsilon_greedy(values, value_at(epsilon, step), key)

    def update(state: Tracked, sample: Sequences, key: jax.Array, clock: Clock) -> Any:
        steps, mask = jax.tree.map(lambda x: x.swapaxes(0, 1), (sample.steps, sample.from_start))

        def values(weights: Any) -> tuple[jax.Array, jax.Array]:
            blank = net.memory(mask.shape[1])
            return net.unroll_ahead(
                weights, blank, steps.observation, steps.first, steps.next_observation
            )

        def loss(weights: Any) -> Any:
            now, ahead = values(weights)
            both = jax.lax.stop_gradient(ahead), values(state.target)[1]
            onward = bootstrap(*(jax.lax.collapse(x, 0, 2) for x in both)).reshape(mask.shape)
            q = (now * spaces.action.vector(steps.action)).sum(axis=2)
            error = steps.reward + discount * jnp.where(steps.terminated, 0, onward) - q
            total, logged = reducer.reduce_where(
                mask, critic_loss=(sample.weight * error**2, 1.0), q=(q, None)
            )
            largest = jnp.where(mask, abs(error), 0).max(axis=0)
            return total, logged | {"td_error": largest, "learned_from": mask}

        online, metrics = descent.minimise(state.online, loss, clock.step)
        return state._replace(online=online).track(target_rate), metrics

    return Agent(
        init=lambda key: Tracked.start(descent, net.init(key, spaces.observation.shape)),
        act=act,
        update=update,
        window=window,
        memory=net.memory,
    )
