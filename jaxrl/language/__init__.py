"""Post-training of language models.

tasks -> rollout -> batch -> transforms -> objective -> reducer -> optimiser
"""

from jaxrl.language import (
    advantages,
    corrections,
    editing,
    jobs,
    objectives,
    rewards,
    rollouts,
    shaping,
)
from jaxrl.language.advantages import returns_of
from jaxrl.language.batch import Batch
from jaxrl.language.context import Context
from jaxrl.language.declarations import batch_reward, needs, role
from jaxrl.language.frozen import Frozen
from jaxrl.language.objectives import Average
from jaxrl.language.preferences import Preferences, RewardModelling
from jaxrl.language.reinforcement import Reinforcement
from jaxrl.language.supervised import Supervised

__all__ = [
    "Average",
    "Batch",
    "Context",
    "Frozen",
    "Preferences",
    "Reinforcement",
    "RewardModelling",
    "Supervised",
    "advantages",
    "batch_reward",
    "corrections",
    "editing",
    "jobs",
    "needs",
    "objectives",
    "returns_of",
    "rewards",
    "role",
    "rollouts",
    "shaping",
]
