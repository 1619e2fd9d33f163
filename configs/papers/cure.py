"""Branching at uncertain tokens keeps a policy's entropy up."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import cure


def get_config(scale: str = "laptop") -> ConfigDict:
    """The first stage. Set `config.rollout.rollout.until` to end it."""
    config = _testbed.with_dapo(scale, "long")
    config.rollout.rollout = part(cure.branching, candidates=5)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale, "eval/entropy")(
        paper="CURE, arXiv 2508.11016",
        statement="After CURE's first stage, entropy is higher than after DAPO.",
        arms={"CURE": get_config(scale), "DAPO": _testbed.with_dapo(scale, "long")},
        higher="CURE",
        mechanism="train/fork_position",
    )
