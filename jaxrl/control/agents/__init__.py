"""Agents: `(spaces, **options) -> Agent`. Each file holds one agent's maths."""

from jaxrl.control.agents.conservative import cql
from jaxrl.control.agents.deep_q import dqn
from jaxrl.control.agents.episodic import critic_free
from jaxrl.control.agents.imaginative import dreamer
from jaxrl.control.agents.imitating import bc, iql
from jaxrl.control.agents.planning import planner
from jaxrl.control.agents.proximal import ppo
from jaxrl.control.agents.recurrent_q import drqn
from jaxrl.control.agents.soft import sac
from jaxrl.control.agents.twin_delayed import td3

__all__ = [
    "bc",
    "cql",
    "critic_free",
    "dqn",
    "dreamer",
    "drqn",
    "iql",
    "planner",
    "ppo",
    "sac",
    "td3",
]
