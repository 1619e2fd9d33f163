"""What the papers on online control share."""

from ml_collections import ConfigDict

SEEDS = {"laptop": 6, "smoke": 1}


def sized(config: ConfigDict, scale: str, steps: int, *, at_once: int = 3) -> ConfigDict:
    """Gives a laptop run `steps`, with `at_once` seeds in each program."""
    if scale == "laptop":
        config.update(steps=steps, log_every=steps // 20, eval_every=steps // 10)
        config.update(seeds=at_once, checkpoint_every=0)
    return config
