"""CQL, for bounded continuous actions, on the same data as control/iql."""

import optax
from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs import check_scale
from jaxrl.configs.control import iql
from jaxrl.control import agents, critics
from jaxrl.models import torsos


def get_config(scale: str = "laptop") -> ConfigDict:
    """`paper` has the authors' networks, rates and samples, and is much slower."""
    check_scale(scale, "laptop", "smoke", "paper")
    config = iql.get_config("smoke" if scale == "smoke" else "laptop")
    config.agent = part(agents.cql)
    if scale != "paper":
        own = {
            "torso": part(torsos.mlp, activation="relu"),
            "optimizer": part(optax.adam, learning_rate=1e-3),
        }
        config.agent.update(
            samples=4, conservatism=1.0, critic=part(critics.ensemble, **own), **own
        )
    return config
