"""A route-finding testbed that needs no download: pretrain a tiny Llama, then GRPO.

The scales `easy`, `hard`, `harder` and `long` are its other levels. All share one pretraining.
"""

from typing import Any

import optax
from ml_collections import ConfigDict

from jaxrl import language, models, new_config, part, schedules, tasks
from jaxrl.configs import check_scale
from jaxrl.tasks.maps import words

# Chosen on seeds from 1000 on. Published results rest on them, so add a level rather than edit one.
LEVELS: dict[str, dict[str, Any]] = {
    "easy": {"min_distance": 3, "max_distance": 8, "stretch": 1.5},
    "laptop": {"min_distance": 8, "max_distance": 16, "stretch": 1.25},
    "hard": {"min_distance": 16, "max_distance": 23, "stretch": 1.0, "min_detour": 2},
    "harder": {"min_distance": 24, "max_distance": 31, "stretch": 1.0, "min_detour": 2},
    "long": {"min_distance": 24, "max_distance": 50, "stretch": 1.25},
}
_SMOKE: dict[str, Any] = {"rows": 3, "columns": 4, "min_distance": 1, "max_hops": 7}


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, *LEVELS, "smoke")
    smoke = scale == "smoke"
    config = new_config(
        language.Reinforcement,
        model=pretraining(smoke=smoke),
        task=part(tasks.routes, **(_SMOKE if smoke else LEVELS[scale])),
        optimizer=part(optax.adam, learning_rate=5e-4),
        penalty=part(language.objectives.kl, beta=0.0),  # measured, but not penalised
        prompts=16,
        group_size=8,
        max_new_tokens={"easy": 16, "harder": 32, "long": 96}.get(scale, 24),
        steps=400,
        eval_every=100,
        eval_problems=256,
        eval_samples=4,
        base_temperatures=[0.0, 0.25, 0.5, 0.75],
        max_prompt_tokens=8,
        # Past 32 MiB, glibc maps a step's scratch memory anew each time, which doubles its cost.
        micro_batch=32,
    )
    if scale == "long":
        config.update(prompts=8, micro_batch=8, sample_batch=64, steps=300)
    if smoke:
        config.update(prompts=4, max_new_tokens=8, steps=4, eval_every=0, base_temperatures=[0.0])
        config.update(eval_problems=4, eval_samples=8)
    return config


def pretraining(*, smoke: bool) -> ConfigDict:
    """The demonstrations head straight for the goal, so some faults outlast any temperature."""
    rate = part(schedules.cosine, peak=1e-2 if smoke else 5e-3, warmup=20 if smoke else 50)
    return new_config(
        language.Supervised,
        model=part(
            models.from_scratch,
            layers=2,
            width=16 if smoke else 64,
            heads=2 if smoke else 4,
            mlp_width=32 if smoke else 128,
            words=words(3, 4) if smoke else words(),
        ),
        task=part(
            tasks.routes,
            wander=0.15,
            **(_SMOKE if smoke else {"min_distance": 1, "max_distance": 50}),
        ),
        optimizer=part(optax.adamw, learning_rate=rate),
        prompts=16,
        micro_batch=16 if smoke else 8,
        steps=200 if smoke else 3000,
        eval_problems=4 if smoke else 256,
        max_new_tokens=8 if smoke else 96,
        max_prompt_tokens=8,
    )
