"""Drawing good episodes more often rescues a dataset of mostly bad ones."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents
from jaxrl.papers import trajectory_weighting


def get_config(scale: str = "laptop") -> ConfigDict:
    mixed = [_offline.swings(scale, 190, None), _offline.swings(scale, 10, 0.1)]
    return _offline.get_config(
        scale,
        env=part(envs.pendulum),
        dataset=part(trajectory_weighting.by_advantage, dataset=mixed),
        agent=part(agents.bc, **_offline.networks(critic=False)),
        steps=10_000,
    )


def get_claim(scale: str = "laptop") -> Claim:
    uniform = get_config(scale)
    uniform.dataset = uniform.dataset.dataset
    return Claim(
        paper="Harnessing Mixed Offline RL Datasets via Trajectory Weighting, arXiv 2306.13085",
        statement="With 5% of the data from an expert, cloning scores higher if episodes are "
        "drawn by their advantage.",
        arms={"by advantage": get_config(scale), "uniform": uniform},
        metric="eval/return",
        higher="by advantage",
        seeds=_offline.SEEDS[scale],
        mechanism="data/reweighted",
    )
