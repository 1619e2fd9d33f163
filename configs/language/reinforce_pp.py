"""REINFORCE++: per-token returns, whitened over the batch. It needs no groups.

arXiv 2501.03262. For its baseline variant, use `[group_relative(scale=None), whiten]`.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.language import grpo
from jaxrl.language import advantages, objectives, shaping
from jaxrl.ops import aggregations


def get_config(scale: str = "laptop") -> ConfigDict:
    return applied_to(grpo.get_config(scale))


def applied_to(config: ConfigDict) -> ConfigDict:
    config.shaping = part(shaping.kl_reward, beta=0.01)
    config.advantage = [part(advantages.reward_to_go), part(advantages.whiten)]
    config.objective = part(objectives.clipped, aggregation=aggregations.token_mean)
    config.penalty = None
    return config
