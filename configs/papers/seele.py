"""Hints that hold accuracy near a half teach what the model could not find alone."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import seele


def get_config(scale: str = "laptop") -> ConfigDict:
    """As many samples as GRPO's, in half as many groups."""
    config = _testbed.grpo(scale, "harder")
    config.update(rollout=part(seele.hinting), penalty=part(seele.imitation))
    config.update(prompts=config.prompts // 2, group_size=2 * config.group_size)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="SEELE, arXiv 2509.06923",
        statement="Where nearly every sample fails, SEELE scores higher without hints than GRPO.",
        arms={"SEELE": get_config(scale), "GRPO": _testbed.grpo(scale, "harder")},
        higher="SEELE",
        mechanism="train/hint_share",
    )
