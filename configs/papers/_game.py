"""The guessing game, stopped early, which the papers on agents share."""

from ml_collections import ConfigDict

from jaxrl.configs import check_scale
from jaxrl.configs.language import agent

SEEDS = {"laptop": 5, "smoke": 1}


def get_config(scale: str, level: str = "laptop") -> ConfigDict:
    check_scale(scale, *SEEDS)
    config = agent.get_config(level if scale == "laptop" else scale)
    config.update(base_temperatures=[])
    if scale == "laptop":
        config.update(steps=150, eval_every=50)
    return config
