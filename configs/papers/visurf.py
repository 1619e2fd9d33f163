"""A group that holds the demonstration has something to learn from, even if all else fails."""

from ml_collections import ConfigDict

from jaxrl import Claim, language, new_config, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import visurf


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.grpo(scale, "harder")
    config.rollout = part(visurf.with_label)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    staged = _testbed.grpo(scale, "harder")
    staged.steps //= 2
    first = {key: staged[key] for key in ("model", "optimizer", "prompts", "micro_batch", "steps")}
    inherited = dict.fromkeys(["task", "seed", "max_new_tokens"])
    staged.model = new_config(language.Supervised, **first, **inherited, eval_problems=0)
    return _testbed.claim(scale)(
        paper="ViSurf, arXiv 2510.10606",
        statement="Where nearly every sample fails, ViSurf scores higher than GRPO, and than "
        "half of its steps of supervised training followed by GRPO.",
        arms={
            "ViSurf": get_config(scale),
            "GRPO": _testbed.grpo(scale, "harder"),
            "SFT, then GRPO": staged,
        },
        higher="ViSurf",
        mechanism="train/labels_used",
    )
