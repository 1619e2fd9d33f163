"""A few poor episodes with actions unlock many good ones without."""

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents, losses
from jaxrl.models import torsos
from jaxrl.papers import ssorl


def get_config(scale: str = "laptop") -> ConfigDict:
    """For your own data, list `stored` parts in `dataset.dataset`, some without `actions`."""
    mixed = [_offline.swings(scale, 50, None), _offline.swings(scale, 50, 0.3)]
    dataset = part(
        ssorl.inferred_actions,
        dataset=part(ssorl.partly_labelled, dataset=mixed),
        torso=part(torsos.mlp, activation="relu"),
        optimizer=part(optax.adam, learning_rate=1e-3),
        rounds=30 if scale == "laptop" else 1,
    )
    agent = part(agents.td3, actor_loss=losses.near_data, **_offline.networks())
    return _offline.get_config(
        scale, env=part(envs.pendulum), dataset=dataset, agent=agent, steps=20_000
    )


def get_claim(scale: str = "laptop") -> Claim:
    labelled = get_config(scale)
    labelled.dataset = labelled.dataset.dataset
    labelled.dataset.keep_rest = False
    return Claim(
        paper="Semi-Supervised Offline RL with Action-Free Trajectories, arXiv 2210.06518",
        statement="With actions for a poor tenth of the episodes, inferring the rest beats "
        "training on that tenth alone.",
        arms={"SS-ORL": get_config(scale), "labelled only": labelled},
        metric="eval/return",
        higher="SS-ORL",
        seeds=_offline.SEEDS[scale],
        mechanism="data/inferred",
    )
