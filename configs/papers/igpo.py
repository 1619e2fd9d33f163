"""Paying each turn for what it reveals teaches more than the outcome alone."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.papers import _game
from jaxrl.language import advantages
from jaxrl.papers import igpo


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _game.get_config(scale)
    config.update(shaping=igpo.information_gain, advantage=advantages.turn_relative)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="Information Gain-based Policy Optimization, arXiv 2510.14967",
        statement="After the same steps of a multi-turn game, IGPO wins more often than GRPO.",
        arms={"IGPO": get_config(scale), "GRPO": _game.get_config(scale)},
        metric="eval/success",
        higher="IGPO",
        seeds=_game.SEEDS[scale],
        mechanism="train/information_gain",
    )
