"""Adding seeds only until a comparison is decided."""

import functools

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import precipice
from jaxrl.papers import few_runs


def get_config(scale: str = "laptop", learning_rate: float = 1e-3) -> ConfigDict:
    return precipice.get_config(scale, learning_rate)


def get_claim(scale: str = "laptop") -> Claim:
    size, rounds = (5, 6) if scale == "laptop" else (3, 1)
    return Claim(
        paper="AdaStop, arXiv 2306.10882",
        statement="AdaStop stops, on average, within half of its budget of 30 runs an agent.",
        arms={f"rate {rate:g}": get_config(scale, rate) for rate in precipice.RATES},
        metric="eval/return",
        seeds=150 if scale == "laptop" else 3,
        derive=functools.partial(few_runs.runs_needed, round_size=size, rounds=rounds),
        higher="half its budget",
        mechanism="decided",
    )
