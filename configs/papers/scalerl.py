"""A recipe of six choices learns faster than GRPO and DAPO."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.ops import aggregations
from jaxrl.papers import aipo, scalerl
from jaxrl.tasks import curricula


def get_config(scale: str = "laptop") -> ConfigDict:
    """The testbed has no words for the closing phrase: elsewhere, add `scalerl.interrupting`."""
    config = _testbed.grpo(scale)
    config.curriculum = part(curricula.retiring)
    config.advantage = part(scalerl.batch_scaled)
    config.objective = part(aipo.one_sided, cap=5.0, aggregation=aggregations.prompt_mean)
    config.staleness = 4 if scale == "laptop" else 1  # of two updates each
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="ScaleRL, arXiv 2510.13786",
        statement="After equally many steps, ScaleRL scores higher than GRPO and DAPO.",
        arms={
            "ScaleRL": get_config(scale),
            "GRPO": _testbed.grpo(scale),
            "DAPO": _testbed.with_dapo(scale),
        },
        higher="ScaleRL",
        mechanism="train/passed_over",
    )
