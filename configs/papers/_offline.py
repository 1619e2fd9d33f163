"""Small networks and scripted datasets, which the papers on stored data share."""

from typing import Any

import optax
from ml_collections import ConfigDict

from jaxrl import control, new_config, part
from jaxrl.configs import check_scale
from jaxrl.control import critics, demonstrations, normalisers
from jaxrl.models import torsos

SEEDS = {"laptop": 6, "smoke": 1}  # half of them train as one program


def networks(*, critic: bool = True, layer_norm: bool = False, **ensemble: Any) -> dict[str, Any]:
    """An agent's options, for two layers of 64 at a rate of 0.001."""

    def own(layer_norm: bool) -> dict[str, Any]:
        torso = part(torsos.mlp, activation="relu", layer_norm=layer_norm)
        return {"torso": torso, "optimizer": part(optax.adam, learning_rate=1e-3)}

    judge = {"critic": part(critics.ensemble, **own(layer_norm), **ensemble)} if critic else {}
    return own(False) | judge


def swings(scale: str, episodes: int, noise: float | None) -> ConfigDict:
    """Pendulum episodes of a noisy expert or, with no `noise`, of random actions."""
    script = demonstrations.random if noise is None else demonstrations.swing_up
    count = episodes if scale == "laptop" else 10
    return part(demonstrations.played, script=script, episodes=count, noise=noise or 0.0)


def get_config(scale: str, experiment: Any = control.Offline, **options: Any) -> ConfigDict:
    check_scale(scale, *SEEDS)
    steps, at_once = options["steps"], max(SEEDS[scale] // 2, 1)
    usual = {"normalise": [normalisers.observations], "batch_size": 128, "seeds": at_once}
    often = {"log_every": steps // 20, "eval_every": steps // 10}
    config = new_config(experiment, **(usual | often | options))
    if scale == "smoke":
        config.update(steps=20, log_every=10, eval_every=10, batch_size=8, eval_episodes=2)
        config.update({"warmup": min(config.warmup, 8)} if "warmup" in config else {})
    return config
