"""Replaying the levels whose values are most wrong generalises better to new ones."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.control import ppo
from jaxrl.configs.papers import _control
from jaxrl.papers import plr


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _control.sized(ppo.get_config(scale), scale, 500_000)
    config.update(
        env=part(envs.gridworld, levels=512, max_steps=30),
        eval_env=part(envs.gridworld, first_level=10_000, max_steps=30),
        curriculum=plr.level_replay,
        eval_greedy=False,
    )
    config.agent.update(epochs=4, minibatches=4, entropy_weight=0.01, discount=0.95)
    if scale == "laptop":
        config.update(rollout_length=32, eval_episodes=512)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    uniform = get_config(scale)
    uniform.curriculum = None
    return Claim(
        paper="Prioritized Level Replay, as in DRED, arXiv 2402.03479",
        statement="Trained on 512 mazes, PPO solves more new ones with level replay than with "
        "uniform levels.",
        arms={"level replay": get_config(scale), "uniform": uniform},
        metric="eval/return",
        higher="level replay",
        seeds=_control.SEEDS[scale],
        mechanism="train/level_skew",
    )
