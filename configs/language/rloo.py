"""RLOO: REINFORCE with a leave-one-out baseline.

Back to Basics, arXiv 2402.14740. A completion is one action, and the KL is part of its reward.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import advantages, objectives, shaping


def get_config(scale: str = "laptop") -> ConfigDict:
    config = grpo.get_config(scale)
    config.shaping = part(shaping.kl_reward, beta=0.03)
    config.advantage = part(advantages.leave_one_out)
    config.objective = part(objectives.reinforce)
    config.penalty = None
    return config
