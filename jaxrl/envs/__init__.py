"""Control environments: the interface, those built in, and adapters to other projects'."""

from jaxrl.envs.adapters import gymnasium, gymnax, playground
from jaxrl.envs.checks import check_environment
from jaxrl.envs.classic import acrobot, cartpole, mountain_car, mountain_car_continuous, pendulum
from jaxrl.envs.environment import Environment, Step
from jaxrl.envs.mazes import gridworld, point_maze
from jaxrl.envs.pinpads import pinpad
from jaxrl.envs.pixels import pixel_pendulum
from jaxrl.envs.repeated_bandits import bandits
from jaxrl.envs.sequences import sequence
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.envs.wrappers import family, noisy_rewards

__all__ = [
    "Box",
    "Discrete",
    "Environment",
    "Spaces",
    "Step",
    "acrobot",
    "bandits",
    "cartpole",
    "check_environment",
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
