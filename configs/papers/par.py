"""A flawed reward model is exploited less if its scores are turned into preferences."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.language import rlhf
from jaxrl.configs.papers import _testbed
from jaxrl.papers import par


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _raw(scale)
    config.shaping = [part(par.as_preference, references=2), config.shaping]
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale)(
        paper="PAR, arXiv 2502.18770",
        statement="Trained against a flawed reward model, PPO ends with more true successes on "
        "PAR than on raw scores.",
        arms={"PAR": get_config(scale), "raw scores": _raw(scale)},
        higher="PAR",
        mechanism="train/preferred",
    )


def _raw(scale: str) -> ConfigDict:
    """The reward model is trained only briefly, which leaves it flaws to exploit."""
    config = _testbed.with_ppo(scale)
    config.reward = rlhf.get_config(scale).reward
    if scale == "laptop":
        config.reward.model.update(steps=40, eval_every=0)
        config.update(steps=150, eval_every=25)
    return config
