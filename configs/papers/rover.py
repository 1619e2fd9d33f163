"""Valuing a random policy keeps more ways to be right than GRPO does."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import advantages
from jaxrl.papers import rover


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.many_tries(scale)
    config.advantage = part(advantages.group_relative, scale=None)
    config.objective = part(rover.objective)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale, "eval/distinct")(
        paper="ROVER, arXiv 2509.24981",
        statement="In 32 tries, ROVER finds more distinct right answers than GRPO.",
        arms={"ROVER": get_config(scale), "GRPO": _testbed.many_tries(scale)},
        higher="ROVER",
        mechanism="train/bootstrap",
    )
