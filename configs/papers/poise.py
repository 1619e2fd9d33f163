"""A linear probe of the policy's own states is critic enough, with two samples a problem."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import rollouts
from jaxrl.papers import poise


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.with_dapo(scale, "long")
    config.update(rollout=part(rollouts.groups), advantage=part(poise.probed), shaping=[])
    config.update(prompts=config.prompts * config.group_size // 2, group_size=2)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="POISE, arXiv 2605.07579",
        statement="With no dynamic sampling, and so fewer samples, POISE scores within 5 points"
        " of DAPO.",
        arms={"POISE": get_config(scale), "DAPO": _testbed.with_dapo(scale, "long")},
        margin=0.05,
        mechanism="train/probe_gain",
    )
