"""How often three seeds pick the wrong winner."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _short_ppo
from jaxrl.papers import few_runs

# On seeds below 200, these two lay about half a standard deviation apart.
RATES = 1e-3, 7e-3


def get_config(scale: str = "laptop", learning_rate: float = 1e-3) -> ConfigDict:
    at_once = 30 if scale == "laptop" else 3
    config = _short_ppo.get_config(scale, learning_rate=learning_rate, at_once=at_once)
    config.seed = 200
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="Deep RL at the Edge of the Statistical Precipice, arXiv 2108.13264",
        statement="With three seeds, the means name the wrong winner in over one study in ten.",
        arms={f"rate {rate:g}": get_config(scale, rate) for rate in RATES},
        metric="eval/return",
        seeds=120 if scale == "laptop" else 3,
        derive=few_runs.wrong_winners,
        higher="by the means",
        mechanism="overlap",
    )
