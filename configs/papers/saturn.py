"""A ladder of ever harder tasks reaches the hardest sooner than starting there."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.language import tiny
from jaxrl.configs.papers import _testbed
from jaxrl.tasks import curricula


def get_config(scale: str = "laptop") -> ConfigDict:
    """For the paper's own rungs, give `task` a list of `tasks.satisfiability` of rising size."""
    config = _testbed.grpo(scale, "harder")
    levels = ("laptop", "hard") if scale == "laptop" else (scale,)
    config.task = [*(tiny.get_config(level).task for level in levels), config.task]
    config.curriculum = part(curricula.ladder, window=4 * config.prompts * config.group_size)
    config.curriculum.threshold = 0.4 if scale == "laptop" else 0.0
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="SATURN, arXiv 2505.16368",
        statement="On the hardest level, GRPO scores higher after a ladder of easier levels "
        "than after as many steps on that level alone.",
        arms={"SATURN": get_config(scale), "GRPO": _testbed.grpo(scale, "harder")},
        higher="SATURN",
        mechanism="train/rung",
    )
