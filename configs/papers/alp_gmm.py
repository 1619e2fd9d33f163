"""Where most tasks are hopeless, it pays to train where the return is changing."""

from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.control import ppo
from jaxrl.configs.papers import _control
from jaxrl.papers import alp_gmm

RANGES = {"torque": [0.0, 1.5], "mass": [0.5, 10.0], "gravity": [5.0, 20.0]}


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _control.sized(ppo.get_config(scale), scale, 600_000)
    config.env = part(envs.family, env=part(envs.acrobot, max_steps=150), ranges=RANGES)
    config.agent.epochs = 4
    config.curriculum = part(alp_gmm.progress, history=2**13)
    if scale == "laptop":
        config.eval_episodes = 512
    else:
        config.update(env={"env": {"max_steps": 10}}, curriculum={"fit_every": 20})
    return config


def get_claim(scale: str = "laptop") -> Claim:
    uniform = get_config(scale)
    uniform.curriculum = None
    return Claim(
        paper="Teacher algorithms for curriculum learning of Deep RL, arXiv 1910.07224",
        statement="Of a family of mostly hopeless Acrobots, PPO masters more with ALP-GMM than "
        "with uniform tasks.",
        arms={"ALP-GMM": get_config(scale), "uniform": uniform},
        metric="eval/terminated",
        higher="ALP-GMM",
        seeds=_control.SEEDS[scale],
        mechanism="train/guided_tasks",
    )
