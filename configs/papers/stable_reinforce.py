"""REINFORCE++ does better if it ignores outlying advantages."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.language import reinforce_pp
from jaxrl.configs.papers import _testbed
from jaxrl.papers import stable_reinforce


def get_config(scale: str = "laptop") -> ConfigDict:
    """Routes of one or two hops: a failure is an outlier only once nine in ten succeed."""
    config = _baseline(scale)
    config.advantage = [*config.advantage, part(stable_reinforce.without_outliers)]
    config.objective = part(stable_reinforce.pre_clipped)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="R1-Reward, arXiv 2505.02835",
        statement="Where most samples succeed, StableReinforce scores higher than REINFORCE++.",
        arms={"StableReinforce": get_config(scale), "REINFORCE++": _baseline(scale)},
        higher="StableReinforce",
        mechanism="train/advantage_outliers",
    )


def _baseline(scale: str) -> ConfigDict:
    config = reinforce_pp.applied_to(_testbed.grpo(scale, "easy"))
    config.task.update(min_distance=1, max_distance=2, stretch=3.0)
    config.shaping.beta = 0.001
    config.update(prompts=config.prompts * config.group_size, group_size=1)
    return config
