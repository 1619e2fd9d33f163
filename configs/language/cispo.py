"""CISPO: caps each token's importance weight, and so drops no token's gradient.

MiniMax-M1, arXiv 2506.13585. The cap acts only from the second update on a batch.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import objectives


def get_config(scale: str = "laptop") -> ConfigDict:
    config = grpo.get_config(scale)
    config.objective = part(objectives.cispo)
    config.penalty = None
    config.minibatches = 2
    return config
