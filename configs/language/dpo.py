"""DPO, arXiv 2305.18290. `--config.task` takes a file with `prompt`, `chosen` and `rejected`.

A task without pairs, like the demo's, has its demonstrations preferred to spoilt copies.
"""

import optax
from ml_collections import ConfigDict

from jaxrl import language, new_config, part, tasks
from jaxrl.configs.language import grpo


def get_config(scale: str = "laptop") -> ConfigDict:
    """The scales `tiny` and `smoke` run on the route-finding testbed."""
    base, is_demo = grpo.get_config(scale), scale == "laptop"
    return new_config(
        language.Preferences,
        model=base.model,
        task=base.task,
        pairs=part(tasks.pairs.spoilt),
        optimizer=part(optax.adam, learning_rate=2e-6 if is_demo else 1e-4),
        prompts=8 if is_demo else 2 * base.prompts,
        micro_batch=16 if is_demo else 32,
        max_new_tokens=256 if is_demo else base.max_new_tokens,
        **{key: base[key] for key in ("steps", "eval_every", "checkpoint_every", "eval_problems")},
    )
