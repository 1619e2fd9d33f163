"""TD3, for bounded continuous actions. Pendulum unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs.control import sac
from jaxrl.control import agents, critics


def get_config(scale: str = "laptop") -> ConfigDict:
    config = sac.get_config(scale)
    adam = {"learning_rate": 1e-3}
    critic = part(critics.ensemble, optimizer=part(optax.adam, **adam))
    config.agent = part(agents.td3, critic=critic, optimizer=part(optax.adam, **adam))
    return config
