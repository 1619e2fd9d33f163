"""Large groups on the few hardest problems do more than small groups on all."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import drive


def get_config(scale: str = "laptop") -> ConfigDict:
    """The paper's stages in its proportions, with as many samples a step as GRPO's."""
    config = _testbed.grpo(scale, "harder")
    starts = [max(config.steps * fifths // 5, 1) for fifths in (1, 3, 4)]
    config.rollout = part(drive.hard_focus, starts=starts, widen=config.prompts // 2)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="DRIVE, arXiv 2511.06307",
        statement="With equally many samples, DRIVE scores higher on hard held-out problems "
        "than GRPO.",
        arms={"DRIVE": get_config(scale), "GRPO": _testbed.grpo(scale, "harder")},
        higher="DRIVE",
        mechanism="train/focused",
    )
