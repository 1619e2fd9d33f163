"""Which agent is best on CartPole depends on which CartPole it is."""

from typing import Any

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs.control import dqn, ppo
from jaxrl.configs.papers import _control
from jaxrl.papers import few_runs

FAMILY: dict[str, dict[str, Any]] = {
    "standard": {},
    "short pole": {"half_length": 0.1},
    "long pole": {"half_length": 3.0},
    "weak motor": {"force": 2.0},
    "strong motor": {"force": 50.0},
}


def get_config(scale: str = "laptop", agent: str = "PPO", member: str = "standard") -> ConfigDict:
    """Both agents are stopped at 30,000 steps, before either is sure to be perfect."""
    config = (ppo if agent == "PPO" else dqn).get_config(scale)
    config.env.update(FAMILY[member])
    if scale == "laptop" and agent == "DQN":
        config.agent.update(torso={"widths": [64, 64]}, epsilon={"horizon": 10_000})
        config.update(num_envs=4, warmup=1000, batch_size=64)
    if scale == "laptop" and agent == "PPO":
        config.update(num_envs=4)
    return _control.sized(config, scale, 30_000, at_once=12)


def get_claim(scale: str = "laptop") -> Claim:
    members = list(FAMILY)[: None if scale == "laptop" else 2]
    return Claim(
        paper="The Impact of Task Underspecification in Evaluating Deep RL, arXiv 2210.08607",
        statement="The loser on the standard CartPole wins on some other member of its family.",
        arms={f"{a} on {m}": get_config(scale, a, m) for m in members for a in ("PPO", "DQN")},
        metric="eval/return",
        derive=few_runs.reversal,
        higher="a tie",
        seeds=12 if scale == "laptop" else 2,
    )
