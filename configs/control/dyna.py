"""SAC inside a learned ensemble, as in MBPO, arXiv 1906.08253. Pendulum unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part
from jaxrl.configs import check_scale
from jaxrl.control import agents, critics
from jaxrl.data import replay
from jaxrl.models import torsos, world_models


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    own = {
        "torso": part(torsos.mlp, activation="relu"),
        "optimizer": part(optax.adam, learning_rate=1e-3),
    }
    config = new_config(
        control.Dyna,
        env=part(envs.pendulum),
        agent=part(agents.sac, critic=part(critics.ensemble, **own), **own),
        model=part(world_models.ensemble, torso=part(torsos.mlp, activation="silu")),
        imagined_replay=part(replay.uniform, capacity=50_000),
        imagined_envs=128,
        model_updates=2,
        updates=10,
        warmup=400,
        steps=3000,
        log_every=200,
        eval_every=600,
        checkpoint_every=1500,
    )
    if scale == "smoke":
        config.update(replay={"capacity": 100}, imagined_replay={"capacity": 100}, eval_episodes=4)
        config.update(
            imagined_envs=8, model_batch_size=16, batch_size=16, updates=2, warmup=20, steps=60
        )
    return config
