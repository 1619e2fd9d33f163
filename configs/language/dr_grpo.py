"""Dr. GRPO: GRPO without its length and difficulty biases.

Understanding R1-Zero-Like Training, arXiv 2503.20783. No scaling by the group's deviation, no
division by a completion's own length, and no KL penalty.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import advantages, objectives
from jaxrl.ops import aggregations


def get_config(scale: str = "laptop") -> ConfigDict:
    config = grpo.get_config(scale)
    config.advantage = part(advantages.group_relative, scale=None)
    config.objective = part(objectives.clipped, aggregation=aggregations.constant)
    config.penalty = None
    return config
