"""PPO inside a few fitted polynomials, which need little data and can be read."""

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, control, envs, new_config, part
from jaxrl.configs import check_scale
from jaxrl.configs.control import ppo
from jaxrl.models import world_models


def model_free(scale: str) -> ConfigDict:
    config = ppo.get_config(scale)
    config.agent.update(discount=0.95, optimizer=part(optax.adam, learning_rate=1e-3, eps=1e-5))
    config.update(env=part(envs.pendulum), checkpoint_every=0)
    if scale == "laptop":
        config.update(num_envs=4, rollout_length=128)  # short rollouts need fewer steps
        config.update(steps=20_480, log_every=2048, eval_every=2048)
    return config


def get_config(scale: str = "laptop") -> ConfigDict:
    """`jaxrl export` writes the equations to `model.txt`."""
    check_scale(scale, "laptop", "smoke")
    like = model_free(scale)
    config = new_config(
        control.Dyna,
        **{key: like[key] for key in ("env", "agent", "normalise", "eval_episodes")},
        model=part(world_models.sindy, threshold=1e-3, circles=[(0, 1)]),
        model_batch_size=2000,
        imagined_rollouts=10,
        imagined_envs=32,
        imagined_length=64,
        rollout_length=200,
        warmup=400,
        steps=2000,
        log_every=200,
        eval_every=200,
    )
    if scale == "smoke":
        config.update(imagined_rollouts=1, imagined_envs=8, imagined_length=8, model_batch_size=100)
        config.update(rollout_length=40, warmup=40, steps=80, log_every=40, eval_every=40)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    return Claim(
        paper="SINDy-RL, arXiv 2403.09110",
        statement="PPO inside a SINDy model scores higher than PPO with ten times the real steps.",
        arms={"SINDy-RL": get_config(scale), "PPO": model_free(scale)},
        metric="eval/return",
        higher="SINDy-RL",
        seeds=5 if scale == "laptop" else 1,
        mechanism="train/model_terms",
    )
