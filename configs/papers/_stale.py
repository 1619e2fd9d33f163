"""The route-finding testbed with an old sampler, which the papers on asynchrony share."""

from ml_collections import ConfigDict

from jaxrl.configs import check_scale
from jaxrl.configs.language import tiny

SEEDS = {"laptop": 5, "smoke": 1}


def get_config(scale: str) -> ConfigDict:
    """A batch waits just as long on one device as on two, so these runs take one."""
    check_scale(scale, *SEEDS)
    config = tiny.get_config(scale)
    config.update(penalty=[], base_temperatures=[], staleness=2)
    if scale == "laptop":
        config.update(staleness=32, steps=200, eval_every=50)
    return config
