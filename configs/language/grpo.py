"""GRPO on SmolLM2-135M-Instruct and single-digit arithmetic: the demo.

DeepSeekMath, arXiv 2402.03300. Group-normalised advantages, PPO's clip, and a KL penalty.
"""

import optax
from ml_collections import ConfigDict

from jaxrl import language, models, new_config, part, schedules, tasks
from jaxrl.configs import check_scale
from jaxrl.configs.language import tiny
from jaxrl.language import objectives


def get_config(scale: str = "laptop") -> ConfigDict:
    """The scales `tiny` and `smoke` run the same method on the route-finding testbed."""
    check_scale(scale, "laptop", "tiny", "smoke")
    config = (
        _demo() if scale == "laptop" else tiny.get_config("laptop" if scale == "tiny" else scale)
    )
    config.penalty = part(objectives.kl, beta=0.04)
    return config


def _demo() -> ConfigDict:
    return new_config(
        language.Reinforcement,
        model=part(models.load_pretrained, name="HuggingFaceTB/SmolLM2-135M-Instruct"),
        task=part(tasks.arithmetic),
        optimizer=part(optax.adam, learning_rate=part(schedules.linear, peak=2e-5, end=2e-6)),
        prompts=4,
        group_size=8,
        max_new_tokens=20,
        micro_batch=32,
        remat=True,
        steps=24,
        eval_every=12,
        checkpoint_every=12,
        eval_problems=64,
        eval_samples=4,
    )
