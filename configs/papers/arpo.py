"""Replaying a success gives a group that has only failed something to learn from."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _game
from jaxrl.language import objectives, rollouts
from jaxrl.papers import arpo


def get_config(scale: str = "laptop") -> ConfigDict:
    """The hard level, where whole groups fail. Problems must come again, as the authors' 128 do."""
    config = _game.get_config(scale, "hard")
    config.task.levels = 128 if scale == "laptop" else 4
    config.update(rollout=part(arpo.replaying), objective=part(objectives.clipped, high=0.3))
    return config


def get_claim(scale: str = "laptop") -> Claim:
    plain = get_config(scale)
    plain.rollout = part(rollouts.groups)
    return Claim(
        paper="ARPO: End-to-End Policy Optimization for GUI Agents, arXiv 2505.16282",
        statement="With earlier successes replayed into failing groups, GRPO wins more often.",
        arms={"ARPO": get_config(scale), "GRPO": plain},
        metric="eval/success",
        higher="ARPO",
        seeds=_game.SEEDS[scale],
        mechanism="train/replayed",
    )
