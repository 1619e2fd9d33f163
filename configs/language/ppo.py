"""PPO with a value head and GAE, and the KL divergence charged to the reward.

arXiv 1707.06347 and 1506.02438. The head shares the policy's network. `config.value` may be any of
control's value parts, such as `hl_gauss`.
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
    config.advantage = [part(advantages.gae), part(advantages.whiten)]
    config.objective = part(objectives.clipped, aggregation=aggregations.token_mean)
    config.penalty = part(objectives.value_loss)
    config.minibatches = 2
    return config
