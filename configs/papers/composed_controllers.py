"""Controllers that were trained on some orders of subgoals carry out another."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _pinpad
from jaxrl.papers import internal_rl


def get_config(scale: str = "laptop") -> ConfigDict:
    """Only its stages are trained. It then gives the codes of the unseen order, one by one."""
    config = _pinpad.over_codes(scale, _pinpad.supervised(scale))
    config.agent = part(internal_rl.in_order, actions=_pinpad.unseen_order(scale))
    config.update(steps=0, checkpoint_every=0, env={"longest": None})
    return config


def get_claim(scale: str = "laptop") -> Claim:
    unsteered = _pinpad.over_actions(scale)
    unsteered.update(steps=0, checkpoint_every=0)
    return _pinpad.claim(scale)(
        statement="With no RL, supervised controllers solve an unseen order of subgoals more often "
        "than the model that they steer.",
        arms={"steered": get_config(scale), "unsteered": unsteered},
        higher="steered",
    )
