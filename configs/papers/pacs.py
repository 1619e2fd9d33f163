"""Learning to classify its own samples serves a policy better, given many tries."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import pacs


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.many_tries(scale)
    config.update(advantage=part(pacs.labels), objective=part(pacs.objective))
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale, "eval/pass@32")(
        paper="PACS, arXiv 2509.02522",
        statement="PACS has a higher pass@32 than GRPO.",
        arms={"PACS": get_config(scale), "GRPO": _testbed.many_tries(scale)},
        higher="PACS",
        mechanism="train/logit_size",
    )
