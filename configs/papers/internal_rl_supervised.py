"""Internal RL, through a controller that was told the subgoals."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _pinpad


def get_config(scale: str = "laptop") -> ConfigDict:
    return _pinpad.over_codes(scale, _pinpad.supervised(scale))


def get_claim(scale: str = "laptop") -> Claim:
    return _pinpad.claim(scale)(
        statement="On an unseen order of subgoals, RL over supervised codes succeeds more often "
        "than RL over actions, or over those codes changed at every step.",
        arms={
            "supervised codes": get_config(scale),
            "always switching them": _pinpad.always_switching(scale, _pinpad.supervised(scale)),
            "over actions": _pinpad.over_actions(scale),
        },
        higher="supervised codes",
        mechanism="train/ended_by_switch",
    )
