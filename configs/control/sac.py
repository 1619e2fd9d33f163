"""SAC, for bounded continuous actions. Pendulum unless you set `env`."""

from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part
from jaxrl.configs import check_scale
from jaxrl.control import agents
from jaxrl.data import replay


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    config = new_config(
        control.OffPolicy,
        env=part(envs.pendulum),
        agent=part(agents.sac),
        replay=part(replay.uniform, capacity=1_000_000),
        steps=20_000,
        log_every=1000,
        eval_every=5000,
        checkpoint_every=10_000,
    )
    if scale == "smoke":
        config.update(
            replay={"capacity": 150}, batch_size=16, warmup=50, steps=240, eval_episodes=4
        )
    return config
