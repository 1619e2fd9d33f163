"""A group that holds the demonstration has something to learn from, even if all else fails."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import visurf


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.grpo(scale, "harder")
    config.rollout = part(visurf.with_label)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="ViSurf, arXiv 2510.10606",
        statement="Where nearly every sample fails, ViSurf scores higher than GRPO.",
        arms={"ViSurf": get_config(scale), "GRPO": _testbed.grpo(scale, "harder")},
        higher="ViSurf",
        mechanism="train/labels_used",
    )
