"""IQL, on a `dataset` or else on a short PPO run's episodes. Pendulum unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.configs.control import ppo
from jaxrl.control import agents, normalisers


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    rate = part(schedules.cosine, peak=3e-4)
    config = new_config(
        control.Offline,
        env=part(envs.pendulum),
        dataset=behaviour(scale),
        agent=part(agents.iql, optimizer=part(optax.adam, learning_rate=rate)),
        normalise=[normalisers.observations],
        steps=10_000,
        eval_every=2000,
        checkpoint_every=5000,
    )
    if scale == "smoke":
        config.update(batch_size=16, steps=40, eval_episodes=4)
    return config


def behaviour(scale: str) -> ConfigDict:
    """A stage: PPO stopped half-way, whose noisy episodes are the dataset. It inherits `env`."""
    stage = ppo.get_config(scale)
    stage.update(env=None, eval_greedy=False, eval_every=0, export_episodes=4)
    if scale == "laptop":
        stage.update(steps=50_000, export_episodes=200)
    return stage
