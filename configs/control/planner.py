"""CEM in a learned ensemble, as in PETS, arXiv 1805.12114. Pendulum unless you set `env`."""

import optax
from ml_collections import ConfigDict

from jaxrl import control, envs, new_config, part
from jaxrl.configs import check_scale
from jaxrl.control import agents
from jaxrl.models import torsos, world_models


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    torso = part(torsos.mlp, widths=(32, 32), activation="silu")
    optimizer = part(optax.adam, learning_rate=1e-2)
    model = part(world_models.ensemble, size=5, elites=4, torso=torso, optimizer=optimizer)
    config = new_config(
        control.OffPolicy,
        env=part(envs.pendulum),
        agent=part(agents.planner, model=model, horizon=20, candidates=100, iterations=3),
        updates=10,
        warmup=200,
        steps=1200,
        log_every=200,
        eval_every=400,
        eval_episodes=8,
    )
    if scale == "smoke":
        config.agent.update(horizon=3, candidates=10, iterations=2)
        config.update(replay={"capacity": 100}, batch_size=16, warmup=20, steps=60, eval_episodes=2)
    return config
