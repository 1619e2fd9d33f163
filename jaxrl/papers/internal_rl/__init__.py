"""Internal RL, from Emergent temporal abstractions in autoregressive models, arXiv 2512.20605.

A model is pretrained, a controller learns to steer it, and RL chooses that controller's codes.
"""

from jaxrl.papers.internal_rl.controllers import metacontroller, supervised_controller
from jaxrl.papers.internal_rl.latent import along_an_episode, in_order, steered
from jaxrl.papers.internal_rl.pretraining import predictor, pretrained, probe

__all__ = [
    "along_an_episode",
    "in_order",
    "metacontroller",
    "predictor",
    "pretrained",
    "probe",
    "steered",
    "supervised_controller",
]
