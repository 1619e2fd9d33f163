"""RLPD, as SERL has it: SAC from scratch, with half of each batch from demonstrations."""

from ml_collections import ConfigDict

from jaxrl import Claim, control, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents, demonstrations

MAZE = ("G..", "##.", "S..")


def get_config(scale: str = "laptop") -> ConfigDict:
    script = part(demonstrations.shortest_path, layout=MAZE)
    agent = part(
        agents.sac,
        **_offline.networks(layer_norm=True, size=10, subset=2),
        actor_value="mean",
        actor_every=4,
        entropy_in_value=False,
        initial_temperature=0.01,
        target_entropy=-0.5,
    )
    return _offline.get_config(
        scale,
        control.OffPolicy,
        env=part(envs.point_maze, layout=MAZE, max_steps=60),
        dataset=part(demonstrations.played, script=script, episodes=20, noise=0.3),
        agent=agent,
        normalise=[],
        updates=4,
        warmup=300,
        steps=3000,
    )


def get_claim(scale: str = "laptop") -> Claim:
    alone = get_config(scale)
    alone.dataset = None
    return Claim(
        paper="SERL, arXiv 2401.16013, with RLPD, arXiv 2302.02948",
        statement="With 20 demonstrations in half of each batch, SAC reaches a sparse goal more "
        "often than without them.",
        arms={"RLPD": get_config(scale), "no demonstrations": alone},
        metric="eval/return",
        higher="RLPD",
        seeds=_offline.SEEDS[scale],
        mechanism="data/return",
    )
