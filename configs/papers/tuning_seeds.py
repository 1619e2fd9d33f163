"""Tuned hyperparameters overfit the seeds that they were tuned on."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _short_ppo
from jaxrl.papers import few_runs


def get_config(scale: str = "laptop", learning_rate: float = 1e-3) -> ConfigDict:
    at_once = 40 if scale == "laptop" else 2
    return _short_ppo.get_config(scale, learning_rate=learning_rate, at_once=at_once)


def get_claim(scale: str = "laptop") -> Claim:
    rates = (1e-3, 2e-3, 3e-3, 5e-3, 7e-3, 1e-2) if scale == "laptop" else (1e-3, 1e-2)
    return Claim(
        paper="Hyperparameters in RL and How To Tune Them, arXiv 2306.01324",
        statement="The setting that wins on a tuning seed loses over 5% of its score on another.",
        arms={f"rate {rate:g}": get_config(scale, rate) for rate in rates},
        metric="eval/return",
        seeds=40 if scale == "laptop" else 2,
        derive=few_runs.tuned_and_tested,
        higher="on tuning seeds, less 5%",
        mechanism="other winner",
    )
