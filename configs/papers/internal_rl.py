"""RL over a controller's codes learns a sparse task that RL over actions does not."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _pinpad


def get_config(scale: str = "laptop") -> ConfigDict:
    """Pretraining, the metacontroller, and then RL. It is never told a subgoal."""
    return _pinpad.over_codes(scale, _pinpad.unsupervised(scale))


def get_claim(scale: str = "laptop") -> Claim:
    return _pinpad.claim(scale)(
        statement="On an unseen order of subgoals, RL over a metacontroller's codes succeeds more "
        "often than RL over actions, or over codes that change at every step.",
        arms={
            "internal RL": get_config(scale),
            "always switching": _pinpad.always_switching(scale, _pinpad.unsupervised(scale)),
            "over actions": _pinpad.over_actions(scale),
        },
        higher="internal RL",
        mechanism="train/ended_by_switch",
    )
