"""Learning in imagination saves real steps."""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs import check_scale
from jaxrl.configs.control import dreamer, ppo


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    config = dreamer.get_config(scale)
    if scale == "laptop":
        config.update(steps=4096, log_every=256, eval_every=512, checkpoint_every=0)
    config.eval_greedy = False
    return config


def get_claim(scale: str = "laptop") -> Claim:
    model_free = ppo.get_config(scale)
    if scale == "laptop":
        model_free.agent.optimizer.learning_rate = 1e-3  # its schedule has hardly begun to fall
        model_free.update(num_envs=4, rollout_length=32, steps=4096, log_every=256, eval_every=512)
    model_free.eval_greedy = False  # greedy, both are soon at the ceiling
    return Claim(
        paper="Mastering Diverse Domains through World Models (DreamerV3), arXiv 2301.04104",
        statement="After 4,096 steps of CartPole, Dreamer's policy scores higher than PPO's.",
        arms={"Dreamer": get_config(scale), "PPO": model_free},
        metric="eval/return",
        higher="Dreamer",
        seeds=3 if scale == "laptop" else 1,
        mechanism="train/kl",
    )
