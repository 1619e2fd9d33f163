"""A game of several turns that needs no download: pretrain a tiny Llama to guess, then GRPO.

The scales `easy` and `hard` have fewer and more numbers to find.
"""

import optax
from ml_collections import ConfigDict

from jaxrl import language, models, new_config, part, schedules, tasks
from jaxrl.configs import check_scale
from jaxrl.tasks.games import words

# The numbers, and the guesses allowed. Only halving wins every game.
LEVELS = {"easy": (7, 3), "laptop": (15, 4), "hard": (31, 5), "smoke": (3, 2)}


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, *LEVELS)
    size, guesses = LEVELS[scale]

    def shared() -> dict[str, object]:
        task = part(tasks.guessing, size=size, guesses=guesses)
        limits = {"max_prompt_tokens": 8, "max_new_tokens": 3 * guesses + 1, "micro_batch": 32}
        return {"task": task, "eval_problems": 4 if scale == "smoke" else 256, **limits}

    width, steps = (16, 60) if scale == "smoke" else (64, 1500)
    pretraining = new_config(
        language.Supervised,
        model=part(
            models.from_scratch,
            layers=2,
            width=width,
            heads=4,
            mlp_width=2 * width,
            words=words(31),
        ),
        optimizer=part(optax.adamw, learning_rate=part(schedules.cosine, peak=5e-3, warmup=20)),
        prompts=32,
        steps=steps,
        **shared(),
    )
    config = new_config(
        language.Reinforcement,
        model=pretraining,
        optimizer=part(optax.adam, learning_rate=1e-3),
        prompts=16,
        group_size=8,
        steps=300,
        eval_every=50,
        eval_samples=4,
        base_temperatures=[0.0, 0.25, 0.5, 0.75],
        **shared(),
    )
    if scale == "smoke":
        config.update(prompts=4, steps=4, eval_every=0, base_temperatures=[0.0])
    return config
