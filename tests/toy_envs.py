"""Environments whose right answers are known, and small configs over them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.envs import Box, Discrete, Environment, Step
from jaxrl.models import torsos
from jaxrl.run.config import check

SMALL = functools.partial(torsos.mlp, widths=(16,))
LOW, HIGH = np.array([2.0, -30.0]), np.array([3.0, -10.0])


def counter(*, ends_at=99, max_steps=3, continuous=False):
    """Shows its age, and pays 1 a step."""

    def step(key, age, action, params):
        return Step(age + 1, jnp.array([age + 1.0]), 1.0, age + 1 == ends_at)

    return Environment(
        observation_space=Box(0, 99, (1,)),
        action_space=Box(-1, 1, (1,)) if continuous else Discrete(2),
        reset=lambda key, params: (0, jnp.zeros(1)),
        step=step,
        max_steps=max_steps,
    )


def treadmill(*, terminates, continuous):
    """Pays 1, in episodes of one step: worth 1, or `1 / (1 - discount)` if they are only cut."""
    return Environment(
        observation_space=Box(0, 1, (1,)),
        action_space=Box(-1, 1, (1,)) if continuous else Discrete(2),
        reset=lambda key, params: ((), jnp.ones(1)),
        step=lambda key, state, action, params: Step((), jnp.ones(1), 1.0, terminates),
        max_steps=1,
    )


def archery():
    """Pays most for the action (2.75, -25), between lopsided bounds. It shows what it got."""

    def step(key, state, action, params):
        miss = (action - jnp.array([2.75, -25])) / (HIGH - LOW)
        return Step((), action, -10 * (miss**2).sum(), True)

    return Environment(
        observation_space=Box(-30, 3, (2,)),
        action_space=Box(LOW, HIGH),
        reset=lambda key, params: ((), jnp.zeros(2)),
        step=step,
        max_steps=1,
    )


def recall():
    """Shows a coin at first, and pays for naming it on the third step."""

    def reset(key, params):
        coin = jax.random.randint(key, (), 0, 2)
        return (coin, 0), jnp.array([2.0 * coin - 1])

    def step(key, state, action, params):
        coin, age = state
        return Step((coin, age + 1), jnp.zeros(1), (age == 2) & (action == coin), age == 2)

    return Environment(
        observation_space=Box(-1, 1, (1,)),
        action_space=Discrete(2),
        reset=reset,
        step=step,
        max_steps=9,
    )


def config(name, env, agent=None, **changes):
    """A bundled smoke config with small networks and no evaluation, unless `changes` asks."""
    made = jaxrl.load_config(f"control/{name}:smoke")
    made.update(env=env, eval_episodes=0)
    made.agent.torso = SMALL
    if "critic" in made.agent:
        made.agent.critic.torso = SMALL
    made.agent.update(agent or {})
    made.update(changes)
    return made


def trained(made, steps):
    """The experiment, its state after `steps`, and the metrics of the last tenth of them."""
    made.steps = steps
    experiment = check(made).experiment()
    state = experiment.init(jax.random.key(0))
    for _ in range(10):
        state, metrics = experiment.advance(state, steps // 10)
    return experiment, state, metrics
