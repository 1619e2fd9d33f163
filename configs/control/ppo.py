"""PPO, for discrete or continuous actions. CartPole unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.control import agents, normalisers


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    rate = part(schedules.linear, peak=1e-3)
    optimizer = part(optax.adam, learning_rate=rate, eps=1e-5)
    config = new_config(
        control.OnPolicy,
        env=part(envs.cartpole),
        agent=part(agents.ppo, optimizer=optimizer, epochs=8, minibatches=8, initial_std=0.6),
        normalise=[normalisers.observations, normalisers.rewards],
        num_envs=16,
        rollout_length=128,
        steps=500_000,
        eval_every=100_000,
        checkpoint_every=250_000,
    )
    if scale == "smoke":
        config.update(num_envs=8, rollout_length=16, steps=1024, eval_episodes=4)
    return config
