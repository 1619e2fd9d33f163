"""Post-training of language models.

tasks -> rollout -> batch -> transforms -> objective -> reducer -> optimiser
"""

from jaxrl.language import advantages, corrections, objectives, rollouts, shaping
from jaxrl.language.batch import Batch, needs
from jaxrl.language.context import Context
from jaxrl.language.reinforcement import Reinforcement
from jaxrl.language.supervised import Supervised

__all__ = [
    "Batch",
    "Context",
    "Reinforcement",
    "Supervised",
    "advantages",
    "corrections",
    "needs",
    "objectives",
    "rollouts",
    "shaping",
]
