"""Agents: `(spaces, **options) -> Agent`. Each file holds one agent's maths."""

from jaxrl.control.agents.deep_q import dqn
from jaxrl.control.agents.proximal import ppo
from jaxrl.control.agents.soft import sac
from jaxrl.control.agents.twin_delayed import td3

__all__ = ["dqn", "ppo", "sac", "td3"]
