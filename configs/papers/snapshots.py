"""Starting early episodes from a teacher's states teaches a sparse task sooner."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.control import td3
from jaxrl.configs.papers import _control, _offline
from jaxrl.control import agents, demonstrations, normalisers
from jaxrl.papers import snapshots


def get_config(scale: str = "laptop") -> ConfigDict:
    """As in the paper, the first tenth of the steps use snapshots."""
    config = _plain(scale)
    own = {"teacher": demonstrations.rock, "until": config.steps // 10}
    config.env = part(snapshots.from_snapshots, env=config.env, **own)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="Snapshot Reinforcement Learning, arXiv 2403.00673",
        statement="From ordinary starts, TD3 scores higher on MountainCar if its early episodes "
        "began at a teacher's snapshots.",
        arms={"snapshots": get_config(scale), "TD3": _plain(scale)},
        metric="eval/return",
        higher="snapshots",
        seeds=_control.SEEDS[scale],
        mechanism="train/from_snapshot",
    )


def _plain(scale: str) -> ConfigDict:
    config = _control.sized(td3.get_config(scale), scale, 30_000)
    config.update(env=envs.mountain_car_continuous, agent=part(agents.td3, **_offline.networks()))
    config.update(normalise=[normalisers.observations], eval_episodes=8)
    if scale == "laptop":
        config.update(batch_size=128, replay={"capacity": config.steps})
    return config
