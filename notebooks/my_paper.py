"""Winners only: learn from completions that beat their group, and ignore the rest."""

import jaxrl


def winners_only(state, batch, context, *, floor: float = 0.0):
    """Raises every advantage to at least `floor`."""
    raised = (batch.advantage < floor) & batch.mask
    context.log("raised", raised.sum() / batch.mask.sum())
    return state, batch.replace(advantage=batch.advantage.clip(min=floor))


def get_config(scale="laptop"):
    config = jaxrl.load_config(f"language/tiny:{scale}")
    config.advantage = [jaxrl.language.advantages.group_relative, winners_only]
    return config


def get_claim(scale="laptop"):
    return jaxrl.Claim(
        statement="Ignoring the losers of each group gives a higher success rate than GRPO.",
        arms={
            "GRPO": jaxrl.load_config(f"language/tiny:{scale}"),
            "winners only": get_config(scale),
        },
        metric="eval/success",
        higher="winners only",
        mechanism="train/raised",
        seeds=5 if scale == "laptop" else 1,
    )
