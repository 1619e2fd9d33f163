"""A path-finding testbed that needs no download: pretrain a tiny Llama, then GRPO."""

from typing import Any

import optax
from ml_collections import ConfigDict

from jaxrl import language, models, new_config, part, schedules, tasks
from jaxrl.configs import check_scale
from jaxrl.tasks.graphs import words

_SMOKE_GRAPH: dict[str, Any] = {"nodes": 4, "min_distance": 1, "max_distance": 2, "max_hops": 3}
_SIZES = {"max_prompt_tokens": 64, "max_new_tokens": 8, "micro_batch": None}


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke")
    smoke = scale == "smoke"
    return new_config(
        language.Reinforcement,
        model=pretraining(smoke=smoke),
        task=part(tasks.paths, **(_SMOKE_GRAPH if smoke else {})),
        optimizer=part(optax.adam, learning_rate=3e-4),
        penalty=part(language.objectives.kl, beta=0.0),  # measured, but not penalised
        prompts=4 if smoke else 32,
        group_size=8,
        steps=4 if smoke else 500,
        eval_every=0 if smoke else 50,
        checkpoint_every=0 if smoke else 100,
        eval_problems=4 if smoke else 256,
        eval_samples=8,
        **_SIZES,
    )


def pretraining(*, smoke: bool) -> ConfigDict:
    """The demonstrations wander, which leaves RL something to improve."""
    rate = part(schedules.cosine, peak=1e-2 if smoke else 3e-3, warmup=20)
    return new_config(
        language.Supervised,
        model=part(
            models.from_scratch,
            layers=2,
            width=16 if smoke else 64,
            heads=2 if smoke else 4,
            mlp_width=32 if smoke else 128,
            words=words(4 if smoke else 12),
        ),
        task=part(tasks.paths, noise=0.5, **(_SMOKE_GRAPH if smoke else {})),
        optimizer=part(optax.adamw, learning_rate=rate),
        prompts=16 if smoke else 64,
        steps=200 if smoke else 1000,
        eval_problems=4 if smoke else 256,
        **_SIZES,
    )
