"""Under noisy rewards, values are better learned by classification than by regression."""

from typing import Any

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.control import dqn
from jaxrl.configs.papers import _control
from jaxrl.models import value_heads

# True values lie between 0 and 100. The range is even, so that every arm's values start at 0.
RANGE = {"low": -120.0, "high": 120.0, "bins": 81}


def get_config(scale: str = "laptop") -> ConfigDict:
    return _with(scale, part(value_heads.hl_gauss, **RANGE))


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="Stop Regressing, arXiv 2403.03950",
        statement="Under reward noise, DQN scores higher with HL-Gauss than with two-hot targets "
        "or squared error.",
        arms={
            "HL-Gauss": get_config(scale),
            "two-hot": _with(scale, part(value_heads.two_hot, **RANGE)),
            "squared error": _with(scale, value_heads.squared_error),
        },
        metric="eval/return",
        higher="HL-Gauss",
        seeds=2 * _control.SEEDS[scale],
    )


def _with(scale: str, value: Any) -> ConfigDict:
    config = _control.sized(dqn.get_config(scale), scale, 100_000, at_once=6)
    config.update(env=part(envs.noisy_rewards, env=config.env, std=3.0), eval_env=config.env)
    config.agent.update(value=value, torso={"widths": [64, 64]}, epsilon={"horizon": 30_000})
    config.batch_size = 64
    return config
