"""Recurrent Q-learning, for discrete actions. Repeated bandits unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.control import agents
from jaxrl.data import replay
from jaxrl.models import torsos


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    agent = part(
        agents.drqn,
        torso=part(torsos.recurrent, width=32, encoder=part(torsos.mlp, widths=[16])),
        window=60,
        discount=0.9,
        optimizer=part(optax.adam, learning_rate=part(schedules.linear, peak=5e-3)),
        epsilon=part(schedules.linear, peak=1.0, end=0.05, horizon=60_000),
    )
    config = new_config(
        control.OffPolicy,
        env=part(envs.bandits),
        agent=agent,
        replay=part(replay.uniform, capacity=100_000),
        num_envs=100,
        batch_size=32,
        warmup=6000,
        steps=400_000,
        log_every=20_000,
        eval_every=40_000,
        eval_episodes=1024,
        checkpoint_every=200_000,
    )
    if scale == "smoke":
        config.update(num_envs=4, batch_size=4, warmup=300, steps=400, eval_episodes=4)
    return config
