"""From demonstrations of mixed quality, learn only what beats the starting model."""

from ml_collections import ConfigDict

from jaxrl import Claim, language, new_config, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import a_lol


def get_config(scale: str = "laptop") -> ConfigDict:
    """The demonstrations come from a walker who strays, and so often arrives late or never."""
    config = _testbed.grpo(scale)
    config.task.update(wander=0.15, max_hops=config.max_new_tokens - 1)
    config.update(rollout=part(a_lol.leftover_lunch), advantage=[], objective=part(a_lol.objective))
    config.update(prompts=4 * config.prompts, group_size=4, minibatches=1)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    config, supervised = get_config(scale), new_config(language.Supervised)
    shared = ["model", "task", "optimizer", "prompts", "micro_batch", "max_new_tokens", "steps"]
    shared += ["eval_every", "eval_problems", "eval_samples"]
    supervised.update({key: config[key] for key in shared})
    return _testbed.claim(scale)(
        paper="A-LoL, arXiv 2305.14718",
        statement="On demonstrations of which many are wrong, A-LoL scores higher than "
        "supervised training.",
        arms={"A-LoL": config, "supervised": supervised},
        higher="A-LoL",
        mechanism="train/discarded",
    )
