"""Cal-QL in two stages: offline, and then online with half of each batch still from the dataset."""

from ml_collections import ConfigDict

from jaxrl import control, new_config
from jaxrl.configs.control import cql


def get_config(scale: str = "laptop") -> ConfigDict:
    offline, like = cql.get_config(scale), cql.get_config(scale)
    offline.agent.calibrated = like.agent.calibrated = True
    offline.update(env=None, dataset=None)  # so that it takes this config's
    config = new_config(
        control.OffPolicy,
        start=offline,
        **{key: like[key] for key in ("env", "dataset", "agent", "normalise", "batch_size")},
        random_warmup=False,
        steps=10_000,
        log_every=1000,
        eval_every=2000,
        checkpoint_every=5000,
    )
    if scale == "smoke":
        config.update(replay={"capacity": 300}, warmup=20, steps=80, eval_episodes=4)
    return config
