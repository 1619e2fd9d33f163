"""Deep RL for control: agents, and the collection, replay and evaluation that they share."""

from jaxrl.control import agents, critics, demonstrations, losses, normalisers, searches, targets
from jaxrl.control.agent import Agent
from jaxrl.control.dyna import Dyna
from jaxrl.control.offline import Offline
from jaxrl.control.online import OffPolicy, OnPolicy
from jaxrl.data import replay

__all__ = [
    "Agent",
    "Dyna",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "agents",
    "critics",
    "demonstrations",
    "losses",
    "normalisers",
    "replay",
    "searches",
    "targets",
]
