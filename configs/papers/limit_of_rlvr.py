"""Does RL solve problems that its base model cannot, given many samples?"""

from ml_collections import ConfigDict

from jaxrl import Claim
from jaxrl.configs import check_scale
from jaxrl.configs.language import tiny


def get_config(scale: str = "laptop") -> ConfigDict:
    """The hard level, where the base model's pass@k has room both to rise and to fall."""
    check_scale(scale, "laptop", "smoke")
    config = tiny.get_config("hard" if scale == "laptop" else scale)
    config.update(
        eval_samples=256 if scale == "laptop" else 8,
        eval_problems=96 if scale == "laptop" else 4,
        eval_every=0,
    )
    config.base_temperatures = [0.0, 0.5]
    return config


def get_claim(scale: str = "laptop") -> Claim:
    base, trained = get_config(scale), get_config(scale)
    base.steps = 0
    return Claim(
        paper="Does RL Really Incentivize Reasoning Capacity in LLMs Beyond the Base Model?, "
        "arXiv 2504.13837",
        statement="Given many samples, the base model solves more problems than it does after RL.",
        arms={"base": base, "after GRPO": trained},
        metric=f"eval/pass@{base.eval_samples}",
        higher="base",
        seeds=5 if scale == "laptop" else 1,
        mechanism="train/grad_norm",
    )
