"""Rewards along the way teach an agent sooner than one at the end."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _game
from jaxrl.language import advantages


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _game.get_config(scale)
    config.task.progress = 1.0
    config.advantage = [advantages.reward_to_go, advantages.whiten]
    return config


def get_claim(scale: str = "laptop") -> Claim:
    sparse = get_config(scale)
    sparse.task.progress = 0.0
    return Claim(
        paper="A Practitioner's Guide to Multi-turn Agentic RL, arXiv 2510.01132",
        statement="After the same steps, an agent wins more often if each turn's progress is paid.",
        arms={"dense": get_config(scale), "sparse": sparse},
        metric="eval/success",
        higher="dense",
        seeds=_game.SEEDS[scale],
        mechanism="train/early_rewards",
    )
