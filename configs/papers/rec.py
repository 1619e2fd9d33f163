"""On stale samples a mask on the ratio is enough, with no importance weight."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import rec


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.stale(scale)
    config.objective = part(rec.masked)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="Group-Relative REINFORCE Is Secretly an Off-Policy Algorithm, arXiv 2509.24203",
        statement="On samples that are 32 updates old, REC with no importance weight scores "
        "higher than REINFORCE.",
        arms={"REC": get_config(scale), "REINFORCE": _testbed.stale(scale)},
        higher="REC",
        mechanism="train/clip_fraction",
    )
