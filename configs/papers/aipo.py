"""A capped importance weight is enough to learn from a stale sampler."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _stale
from jaxrl.language import advantages, objectives
from jaxrl.papers import aipo


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _stale.get_config(scale)
    config.update(advantage=part(advantages.group_relative, scale=None))
    config.objective = part(aipo.one_sided)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    uncorrected = get_config(scale)
    uncorrected.objective = part(objectives.reinforce)
    return Claim(
        paper="LlamaRL, arXiv 2505.24034",
        statement="On samples that are 32 steps old, AIPO scores higher than REINFORCE with no "
        "correction.",
        arms={"AIPO": get_config(scale), "uncorrected": uncorrected},
        metric="eval/success",
        higher="AIPO",
        seeds=_stale.SEEDS[scale],
        mechanism="train/clip_fraction",
    )
