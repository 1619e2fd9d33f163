"""Supervised fine-tuning of SmolLM2-135M-Instruct on the demo's task."""

import optax
from ml_collections import ConfigDict

from jaxrl import language, new_config, part, schedules
from jaxrl.configs import check_scale
from jaxrl.configs.language import grpo, tiny


def get_config(scale: str = "laptop") -> ConfigDict:
    """The scales `tiny` and `smoke` are the route-finding testbed's pretraining."""
    check_scale(scale, "laptop", "tiny", "smoke")
    if scale != "laptop":
        return tiny.pretraining(smoke=scale == "smoke")
    demo = grpo.get_config()
    return new_config(
        language.Supervised,
        model=demo.model,
        task=demo.task,
        optimizer=part(optax.adamw, learning_rate=part(schedules.cosine, peak=5e-5, warmup=3)),
        prompts=8,
        steps=30,
        eval_every=10,
        checkpoint_every=10,
        eval_problems=64,
    )
