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
from jaxrl.control.agent import Agent, Clock, Rollout
from jaxrl.control.curricula import Curriculum, Results
from jaxrl.control.dyna import Dyna
from jaxrl.control.imitation import Imitation
from jaxrl.control.offline import Offline
from jaxrl.control.online import OffPolicy, OnPolicy
from jaxrl.control.starting import trained
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition

__all__ = [
    "Agent",
    "Clock",
    "Curriculum",
    "Dyna",
    "Imitation",
    "OffPolicy",
    "Offline",
    "OnPolicy",
    "Results",
    "Rollout",
    "Sequences",
    "Transition",
    "actors",
    "agents",
    "critics",
    "demonstrations",
    "losses",
    "normalisers",
    "searches",
    "targets",
    "trained",
]
