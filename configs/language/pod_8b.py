"""GRPO on Qwen3-8B with 8k-token completions, for a v6e-256. It has been compiled, never run."""

import optax
from ml_collections import ConfigDict

from jaxrl import models, part, schedules, tasks
from jaxrl.configs import check_scale
from jaxrl.configs.language import grpo

_NAME = "Qwen/Qwen3-8B"
_ARCHITECTURE = {
    "_name_or_path": _NAME,
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
}


def get_config(scale: str = "pod") -> ConfigDict:
    """Set `task` to problems that need long answers: GSM8K only stands in for them."""
    check_scale(scale, "pod", "smoke")
    if scale == "smoke":
        return grpo.get_config(scale)
    config = grpo.get_config()
    rate = part(schedules.linear, peak=1e-6, end=1e-6, warmup=20)
    config.update(
        model=part(models.load_pretrained, name=_NAME, config=_ARCHITECTURE),
        task=part(tasks.gsm8k),
        optimizer=part(optax.adam, learning_rate=rate),
        prompts=128,
        group_size=16,
        max_prompt_tokens=1024,
        max_new_tokens=8192,
        mesh={"model": 4},
        sample_mesh={"model": 8},
        micro_batch=2,
        sample_batch=64,
        steps=1000,
        eval_every=50,
        checkpoint_every=25,
        eval_problems=128,
        eval_samples=16,  # the shape of training's sampler, so that one program serves both
    )
    return config
