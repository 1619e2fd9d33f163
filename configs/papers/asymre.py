"""On stale samples, a baseline a little below the mean steadies REINFORCE."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import rec


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.stale(scale)
    config.penalty = part(rec.asymre)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="Group-Relative REINFORCE Is Secretly an Off-Policy Algorithm, arXiv 2509.24203",
        statement="On samples that are 32 updates old, AsymRE scores higher than REINFORCE.",
        arms={"AsymRE": get_config(scale), "REINFORCE": _testbed.stale(scale)},
        higher="AsymRE",
        mechanism="train/imitation",
    )
