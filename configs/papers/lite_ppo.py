"""Two choices are enough: scale by the batch's deviation, and average over tokens."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import advantages, objectives
from jaxrl.ops import aggregations


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.grpo(scale)
    config.advantage = part(advantages.group_relative, scale="batch")
    config.objective = part(objectives.clipped, aggregation=aggregations.token_mean)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="Lite PPO, arXiv 2508.08221",
        statement="After equally many steps, Lite PPO scores higher than GRPO and DAPO.",
        arms={
            "Lite PPO": get_config(scale),
            "GRPO": _testbed.grpo(scale),
            "DAPO": _testbed.with_dapo(scale),
        },
        higher="Lite PPO",
        mechanism="train/grad_norm",
    )
