"""Training only where greedy decoding fails keeps more problems within reach."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import self_selection


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.many_tries(scale)
    config.shaping = part(self_selection.where_greedy_fails)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale, "eval/pass@32")(
        paper="The Reasoning Boundary Paradox, arXiv 2510.02230",
        statement="SELF has a higher pass@32 than GRPO.",
        arms={"SELF": get_config(scale), "GRPO": _testbed.many_tries(scale)},
        higher="SELF",
        mechanism="train/already_solved",
    )
