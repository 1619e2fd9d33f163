"""Deep RL for control: agents, and the collection, replay and evaluation that they share."""

from jaxrl.control import (
    actors,
    agents,
    critics,
    demonstrations,
    losses,
    normalisers,
    searches,
    targets,
)
from jaxrl.control.agent import Agent
from jaxrl.control.curricula import Curriculum
from jaxrl.control.dyna import Dyna
from jaxrl.control.imitation import Imitation
from jaxrl.control.offline import Offline
from jaxrl.control.online import OffPolicy, OnPolicy
from jaxrl.data import replay

__all__ = [
    "Agent",
    "Curriculum",
    "Dyna",
    "Imitation",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "actors",
    "agents",
    "critics",
    "demonstrations",
    "losses",
    "normalisers",
    "replay",
    "searches",
    "targets",
]
