"""Sampling that starts hot and cools explores better than at any one temperature."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import corrections
from jaxrl.papers import ead


def get_config(scale: str = "laptop") -> ConfigDict:
    """The schedule is shrunk to the testbed: the 40th token is drawn at 0.1, and later 0.6."""
    config = _fixed(scale, 1.0)
    config.logit_transform = part(ead.annealed, span=50.0, growth=0.5, plain_tokens=1)
    config.correction = part(corrections.truncated_importance)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return _testbed.claim(scale, "eval/pass@16")(
        paper="Let it Calm, arXiv 2510.05251",
        statement="Training with EAD gives a higher pass@16 than training at a temperature of 1"
        " or of 0.6.",
        arms={"EAD": get_config(scale), "at 1": _fixed(scale, 1.0), "at 0.6": _fixed(scale, 0.6)},
        higher="EAD",
        mechanism="train/importance_capped",
    )


def _fixed(scale: str, temperature: float) -> ConfigDict:
    """Only a shortest route counts here, or else pass@16 would reach its ceiling."""
    config = _testbed.grpo(scale, "long")
    config.task.stretch = 1.0
    config.update(temperature=temperature, eval_temperature=1.0, eval_samples=16)
    if scale == "laptop":
        config.update(eval_problems=128, eval_every=40)
    return config
