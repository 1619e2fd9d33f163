"""One CartPole, learned from a step at a time, which the two streaming agents share."""

from collections.abc import Callable

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.control import ppo
from jaxrl.configs.papers import _control
from jaxrl.models import torsos

STEPS = 200_000


def get_config(scale: str, agent: ConfigDict) -> ConfigDict:
    config = _control.sized(ppo.get_config(scale), scale, STEPS)
    config.update(agent=agent, num_envs=1, rollout_length=1)
    return config


def get_claim(scale: str, name: str, method: Callable[[str], ConfigDict]) -> Claim:
    """The classic arm keeps the traces, and has an ordinary network, Adam and raw inputs."""
    classic, adam = method(scale), part(optax.adam, learning_rate=3e-4)
    classic.agent.update({key: adam for key in classic.agent if key.endswith("optimizer")})
    classic.agent.torso = part(torsos.mlp, widths=[32, 32], activation="relu")
    classic.normalise = []
    return Claim(
        paper="Streaming Deep RL Finally Works, arXiv 2410.14606",
        statement=f"Learning from each step once, Stream {name}(λ) scores higher than classic "
        f"{name}(λ) with Adam.",
        arms={f"Stream {name}": method(scale), f"classic {name}": classic},
        metric="eval/return",
        higher=f"Stream {name}",
        seeds=_control.SEEDS[scale],
        mechanism="train/slowed",
    )
