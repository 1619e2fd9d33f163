"""Short runs on the route-finding testbed, and the baselines that the language papers share."""

import functools

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs import check_scale
from jaxrl.configs.language import dapo, ppo, tiny
from jaxrl.language import advantages, objectives
from jaxrl.ops import aggregations

SEEDS = {"laptop": 5, "smoke": 1}


def grpo(scale: str, level: str = "laptop") -> ConfigDict:
    """Without a KL penalty, and with two updates on each batch, so that ratios leave 1."""
    check_scale(scale, *SEEDS)
    config = tiny.get_config(level if scale == "laptop" else scale)
    config.update(penalty=[], minibatches=2, base_temperatures=[], max_prompt_tokens=1024)
    if scale == "laptop":
        config.update(steps=80 if level == "long" else 100, eval_every=20)
    return config


def centred(scale: str, level: str = "laptop") -> ConfigDict:
    """With no scaling of the advantage."""
    config = grpo(scale, level)
    config.advantage = part(advantages.group_relative, scale=None)
    return config


def with_dapo(scale: str, level: str = "laptop") -> ConfigDict:
    return dapo.applied_to(grpo(scale, level))


def with_ppo(scale: str, level: str = "laptop") -> ConfigDict:
    return ppo.applied_to(grpo(scale, level))


def stale(scale: str) -> ConfigDict:
    """Plain REINFORCE, on samples that are 32 updates old."""
    config = centred(scale)
    config.objective = part(objectives.reinforce, aggregation=aggregations.token_mean)
    config.staleness = 16 if scale == "laptop" else 2
    return config


def many_tries(scale: str) -> ConfigDict:
    """The hard level, judged by pass@32, with four updates on each batch."""
    config = grpo(scale, "hard")
    config.update(minibatches=4, eval_samples=32)
    if scale == "laptop":
        config.update(eval_problems=128, eval_every=50)
    return config


def claim(scale: str, metric: str = "eval/success") -> functools.partial[Claim]:
    check_scale(scale, *SEEDS)
    return functools.partial(Claim, metric=metric, seeds=SEEDS[scale])
