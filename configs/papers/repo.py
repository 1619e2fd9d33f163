"""A state that only has to predict reward leaves distractions out."""

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, envs, part
from jaxrl.configs.papers import dreamer
from jaxrl.models import latents
from jaxrl.papers import repo


def get_config(scale: str = "laptop") -> ConfigDict:
    """The price starts higher and moves faster than the authors', for a run of 2,000 updates."""
    config = dreamer.get_config(scale)
    fast = part(optax.adam, learning_rate=1e-2)
    objective = part(repo.bottleneck, initial_price=1e-3, optimizer=fast)
    config.env = part(repo.distracted, env=part(envs.pendulum))
    config.agent.model.update(
        code=part(latents.gaussian, size=16), objective=part(repo.probed, objective=objective)
    )
    if scale == "laptop":
        config.update(steps=8000, log_every=500, eval_every=1000)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    usual = get_config(scale)
    usual.agent.model.objective.objective = latents.reconstruction
    return Claim(
        paper="RePo, arXiv 2309.00082",
        statement="A decoder recovers distractors less well from RePo's state than from Dreamer's.",
        arms={"RePo": get_config(scale), "Dreamer": usual},
        metric="train/distractor_error",
        higher="RePo",
        seeds=3 if scale == "laptop" else 1,
        mechanism="train/over_budget",
    )
