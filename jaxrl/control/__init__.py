"""Deep RL for control: agents, and the collection, replay and evaluation that they share."""

from jaxrl.control import agents, critics, normalisers, targets
from jaxrl.control.agent import Agent
from jaxrl.control.online import OffPolicy, OnPolicy
from jaxrl.data import replay

__all__ = [
    "Agent",
    "OffPolicy",
    "OnPolicy",
    "agents",
    "critics",
    "normalisers",
    "replay",
    "targets",
]
