"""Taking the first groups to finish, and carrying the rest over, costs no accuracy."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs import check_scale
from jaxrl.configs.language import tiny
from jaxrl.language import rollouts


def get_config(scale: str = "laptop") -> ConfigDict:
    """The long level, whose routes differ most in length."""
    check_scale(scale, "laptop", "smoke")
    config = tiny.get_config("long" if scale == "laptop" else scale)
    config.update(rollout=part(rollouts.partial), penalty=[], base_temperatures=[])
    if scale == "laptop":
        config.update(steps=150, eval_every=50)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    waiting = get_config(scale)
    waiting.rollout = part(rollouts.groups)
    return Claim(
        paper="APRIL, arXiv 2509.18521",
        statement="With partial rollouts, success is within 5 points of waiting for every group.",
        arms={"APRIL": get_config(scale), "waiting": waiting},
        metric="eval/success",
        margin=0.05,
        seeds=5 if scale == "laptop" else 1,
        mechanism="train/staleness",
    )
