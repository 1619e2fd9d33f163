"""PPO learns faster if its actions are five tokens long."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import advantages
from jaxrl.papers import ma_rlhf


def get_config(scale: str = "laptop") -> ConfigDict:
    """Rewards are summed, so that a success is worth as much as it is to PPO."""
    config = _testbed.with_ppo(scale, "long")
    config.advantage = [part(ma_rlhf.macro_gae), part(advantages.whiten)]
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="MA-RLHF, arXiv 2410.02743",
        statement="After equally many steps, PPO scores higher with actions of five tokens than"
        " of one.",
        arms={"MA-RLHF": get_config(scale), "PPO": _testbed.with_ppo(scale, "long")},
        higher="MA-RLHF",
        mechanism="train/tokens_merged",
    )
