"""DAPO: a higher upper clip, dynamic sampling, token-mean loss and overlong shaping.

arXiv 2503.14476. The clip acts only from the second update on a batch.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import objectives, rollouts, shaping
from jaxrl.ops import aggregations


def get_config(scale: str = "laptop") -> ConfigDict:
    return applied_to(grpo.get_config(scale))


def applied_to(config: ConfigDict) -> ConfigDict:
    config.rollout = part(rollouts.dynamic)
    config.shaping = part(shaping.overlong)
    config.objective = part(objectives.clipped, high=0.28, aggregation=aggregations.token_mean)
    config.penalty = None
    config.minibatches = 2
    return config
