"""Behaviour cloning, on the same data as control/iql."""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.control import iql
from jaxrl.control import agents


def get_config(scale: str = "laptop") -> ConfigDict:
    config = iql.get_config(scale)
    config.agent = part(agents.bc, optimizer=config.agent.optimizer)
    return config
