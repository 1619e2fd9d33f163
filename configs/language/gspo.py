"""GSPO: clips whole completions, by the geometric mean of their token ratios.

Group Sequence Policy Optimization, arXiv 2507.18071. With one update on a batch it is GRPO.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import objectives


def get_config(scale: str = "laptop") -> ConfigDict:
    config = grpo.get_config(scale)
    config.objective = part(objectives.gspo)
    config.penalty = None
    config.minibatches = 4
    return config
