"""IQL joins two half-routes into one that no episode took."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import _offline
from jaxrl.control import agents, demonstrations, normalisers

# The task is from the west to the south. Most episodes go from west to east, and the rest from
# north to south.
TASK = ("##.##", "##.##", "S....", "##.##", "##G##")
ACROSS = ("##.##", "##.##", "S...G", "##.##", "##.##")
DOWN = ("##S##", "##.##", ".....", "##.##", "##G##")


def get_config(scale: str = "laptop") -> ConfigDict:
    def played(world: tuple[str, ...], aim: tuple[str, ...], episodes: int) -> ConfigDict:
        return part(
            demonstrations.played,
            env=part(envs.point_maze, layout=world, max_steps=20),
            script=part(demonstrations.shortest_path, layout=aim),
            episodes=episodes if scale == "laptop" else 4,
            noise=0.3,
        )

    agent = part(agents.iql, sharpness=10.0, **_offline.networks())
    agent.value_loss.level = 0.9
    return _offline.get_config(
        scale,
        env=part(envs.point_maze, layout=TASK, max_steps=40),
        dataset=[played(TASK, ACROSS, 160), played(DOWN, DOWN, 40)],
        agent=agent,
        normalise=[normalisers.observations, part(normalisers.rescaled_rewards, shift=-1.0)],
        steps=10_000,
    )


def get_claim(scale: str = "laptop") -> Claim:
    cloning = get_config(scale)
    cloning.agent = part(agents.bc, **_offline.networks(critic=False))
    return Claim(
        paper="Offline RL with Implicit Q-Learning, arXiv 2110.06169",
        statement="From half-routes, IQL reaches the goal more often than behaviour cloning.",
        arms={"IQL": get_config(scale), "cloning": cloning},
        metric="eval/return",
        higher="IQL",
        seeds=_offline.SEEDS[scale],
        mechanism="train/advantage_size",
    )
