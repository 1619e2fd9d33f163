"""PPO on CartPole, stopped while its seeds still differ: hundreds of runs in minutes."""

from ml_collections import ConfigDict

from jaxrl.configs import check_scale
from jaxrl.configs.control import ppo


def get_config(scale: str, *, learning_rate: float, at_once: int) -> ConfigDict:
    """`at_once` seeds train as one program."""
    check_scale(scale, "laptop", "smoke")
    config = ppo.get_config(scale)
    config.agent.optimizer.learning_rate.peak = learning_rate
    if scale == "laptop":
        config.update(num_envs=4, steps=6144, log_every=1024, eval_episodes=8, eval_greedy=False)
    config.update(seeds=at_once, eval_every=0, checkpoint_every=0)
    return config
