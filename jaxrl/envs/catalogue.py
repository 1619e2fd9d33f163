"""The slot `config.env`, and the environments that it knows by name."""

import re
from typing import Annotated, Any

from ml_collections import ConfigDict

from jaxrl.envs.adapters import from_gymnasium, gymnasium, gymnax, playground
from jaxrl.envs.checks import check_environment
from jaxrl.envs.classic import acrobot, cartpole, mountain_car, mountain_car_continuous, pendulum
from jaxrl.envs.environment import Environment
from jaxrl.envs.host import HostEnvironment
from jaxrl.envs.mazes import gridworld, point_maze
from jaxrl.envs.pinpads import pinpad
from jaxrl.envs.pixels import pixel_pendulum
from jaxrl.envs.repeated_bandits import bandits
from jaxrl.envs.sequences import sequence
from jaxrl.envs.wrappers import family, is_ours, noisy_rewards
from jaxrl.errors import UserError
from jaxrl.run.parts import Function, Part, Slot, part

__all__ = [
    "acrobot",
    "bandits",
    "cartpole",
    "family",
    "gridworld",
    "gymnasium",
    "gymnax",
    "mountain_car",
    "mountain_car_continuous",
    "noisy_rewards",
    "pendulum",
    "pinpad",
    "pixel_pendulum",
    "playground",
    "point_maze",
    "sequence",
]

BUILT_IN: dict[str, Function] = {
    "Acrobot-v1": acrobot,
    "CartPole-v1": cartpole,
    "MountainCar-v0": mountain_car,
    "MountainCarContinuous-v0": mountain_car_continuous,
    "Pendulum-v1": pendulum,
}
_FAMILIES: dict[str, Function] = {
    "gymnasium": gymnasium,
    "gymnax": gymnax,
    "playground": playground,
}


def named(text: str) -> ConfigDict | None:
    family, _, name = text.partition(":")
    if family in _FAMILIES:
        return part(_FAMILIES[family], name=name)
    if known := next((fn for k, fn in BUILT_IN.items() if k.casefold() == text.casefold()), None):
        return part(known)
    if text.endswith(("-MinAtar", "-bsuite", "-misc")):
        return part(gymnax, name=text)
    return part(gymnasium, name=text) if re.search(r"-v\d+$", text) else None


EnvPart = Annotated[Part, Slot(__name__, natural=named, examples=(*BUILT_IN, "playground:NAME"))]


def build(maker: Part) -> Environment | HostEnvironment:
    """Checks any pure-JAX environment that is not ours."""
    env: Any = maker()
    if isinstance(env, Environment) and not is_ours(maker.fn):
        check_environment(env)
    if isinstance(env, Environment | HostEnvironment):
        return env
    if any(kind.__module__ == "gymnasium.core" for kind in type(env).__mro__):
        env.close()
        return from_gymnasium(lambda render_mode: maker())
    raise UserError(
        f"config.env: {maker.name} must return a jaxrl.envs.Environment or a gymnasium.Env, "
        f"not {env!r:.60}."
    )
