"""DQN with double Q, a duelling head and 5-step returns, for discrete actions."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.control import agents, targets
from jaxrl.data import replay
from jaxrl.models import q_heads


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    agent = part(
        agents.dqn,
        head=q_heads.duelling,
        returns=part(targets.n_step, n=5),
        bootstrap=targets.double_q,
        optimizer=part(optax.adam, learning_rate=part(schedules.linear, peak=1e-3)),
        epsilon=part(schedules.linear, peak=1.0, end=0.05, horizon=100_000),
    )
    config = new_config(
        control.OffPolicy,
        env=part(envs.cartpole),
        agent=agent,
        replay=part(replay.uniform, capacity=50_000),
        num_envs=10,
        batch_size=128,
        warmup=10_000,
        steps=500_000,
        eval_every=100_000,
        checkpoint_every=250_000,
    )
    if scale == "smoke":
        config.update(replay={"capacity": 500}, warmup=100, steps=1000, eval_episodes=4)
    return config
