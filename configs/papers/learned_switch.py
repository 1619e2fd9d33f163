"""A switch that is told no subgoal learns to fire where one ends."""

import numpy as np
from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _pinpad
from jaxrl.papers.claims import Samples


def get_config(scale: str = "laptop") -> ConfigDict:
    return _pinpad.unsupervised(scale)


def get_claim(scale: str = "laptop") -> Claim:
    return _pinpad.claim(scale, "train/switch_contrast")(
        statement="The unsupervised switch fires more often where a subgoal ends than elsewhere, "
        "by over 50 points.",
        arms={"metacontroller": get_config(scale)},
        derive=_beside_a_half,
        higher="metacontroller",
    )


def _beside_a_half(scores: Samples) -> Samples:
    return {**scores, "a half": np.full_like(scores["metacontroller"], 0.5)}
