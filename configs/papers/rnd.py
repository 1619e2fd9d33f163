"""A bonus for novelty finds a goal that chance does not."""

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.control import ppo
from jaxrl.configs.papers import _control
from jaxrl.control import normalisers, targets
from jaxrl.papers import rnd

MAZE = ("......G", ".######", ".......", "######.", ".......", ".######", "......S")


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _plain(scale)
    config.agent.bonus = targets.separate
    optimizer = part(optax.adam, learning_rate=1e-3)
    config.agent = part(rnd.curious, agent=config.agent, optimizer=optimizer)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="Exploration by Random Network Distillation, arXiv 1810.12894",
        statement="In a maze that pays only at its far end, PPO reaches it more often with RND.",
        arms={"RND": get_config(scale), "PPO": _plain(scale)},
        metric="eval/return",
        higher="RND",
        seeds=2 * _control.SEEDS[scale],
        mechanism="train/bonus",
    )


def _plain(scale: str) -> ConfigDict:
    """Rewards are paid tenfold, to outweigh a stream of bonuses whose sum has deviation 1."""
    config = _control.sized(ppo.get_config(scale), scale, 300_000)
    config.update(env=part(envs.gridworld, layout=MAZE, max_steps=100), eval_greedy=False)
    config.normalise = [normalisers.observations, part(normalisers.rescaled_rewards, scale=10.0)]
    config.agent.update(discount=0.99, entropy_weight=0.01, epochs=4)
    return config
