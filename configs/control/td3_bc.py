"""TD3+BC, for bounded continuous actions, on the same data as control/iql."""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.control import iql
from jaxrl.control import agents, losses


def get_config(scale: str = "laptop") -> ConfigDict:
    config = iql.get_config(scale)
    config.agent = part(agents.td3, actor_loss=losses.near_data)
    return config
