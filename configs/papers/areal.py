"""Stale samples do less harm if the trust region is around the learner, and not the sampler."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _stale
from jaxrl.language import objectives
from jaxrl.ops import aggregations
from jaxrl.papers import areal


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _stale.get_config(scale)
    objective = part(objectives.clipped, aggregation=aggregations.token_mean)
    config.update(objective=objective, correction=areal.decoupled, minibatches=2)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    plain = get_config(scale)
    plain.update(objective=part(areal.around_sampler), correction=[])
    return Claim(
        paper="AReaL, arXiv 2505.24298",
        statement="On samples that are 32 steps old, decoupled PPO scores higher than plain PPO.",
        arms={"decoupled": get_config(scale), "plain PPO": plain},
        metric="eval/success",
        higher="decoupled",
        seeds=_stale.SEEDS[scale],
        mechanism="train/staleness",
    )
