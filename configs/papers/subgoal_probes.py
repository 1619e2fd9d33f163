"""A model that only predicts an expert's actions comes to represent the expert's subgoal."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _pinpad
from jaxrl.papers import internal_rl


def get_config(scale: str = "laptop") -> ConfigDict:
    return _pinpad.controller(scale, internal_rl.probe)


def get_claim(scale: str = "laptop") -> Claim:
    at_input, untrained = get_config(scale), get_config(scale)
    at_input.agent.depth, untrained.agent.base.steps = 0, 0
    return _pinpad.claim(scale, "train/probe_accuracy")(
        statement="A linear probe finds the expert's subgoal more often at mid-depth than at the "
        "model's input, or than in a model that was never trained.",
        arms={"mid-depth": get_config(scale), "input": at_input, "untrained": untrained},
        higher="mid-depth",
    )
