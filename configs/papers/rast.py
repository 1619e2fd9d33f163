"""What RL changes in a small model's logits improves a larger model that had no RL."""

import optax
from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.language import tiny
from jaxrl.configs.papers import _testbed
from jaxrl.language import advantages
from jaxrl.papers import rast


def get_config(scale: str = "laptop") -> ConfigDict:
    """Nothing is trained but the stage `model.tuned`, which begins as `model.small`."""
    config, tuned = _greedy(scale), _testbed.grpo(scale)
    small = tiny.pretraining(smoke=scale == "smoke")
    small.model.update(width=small.model.width // 2, mlp_width=small.model.mlp_width // 2)
    tuned.update(model=small, task=None, seed=None, max_new_tokens=None, eval_problems=0)
    config.model = part(rast.transfer, large=config.model, small=small, tuned=tuned)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    """One step that changes no weight measures how far RAST is from the large model."""
    config = get_config(scale)
    config.update(steps=1, minibatches=1, optimizer=part(optax.sgd, learning_rate=0.0))
    config.advantage = part(advantages.distillation, teacher=config.model.large)
    return _testbed.claim(scale)(
        paper="RAST, arXiv 2506.15710",
        statement="Decoding greedily, a model scores higher with a smaller one's change in "
        "logits from RL than without.",
        arms={"RAST": config, "large": _greedy(scale)},
        higher="RAST",
        mechanism="train/teacher_kl",
    )


def _greedy(scale: str) -> ConfigDict:
    """So that a gain cannot come from sharper logits alone."""
    config = _testbed.grpo(scale)
    config.update(steps=0, eval_temperature=0.0, eval_samples=1)
    return config
