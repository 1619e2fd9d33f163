"""With a majority vote for a reward, true success rises and then falls."""

from ml_collections import ConfigDict

from jaxrl import Claim, part, tasks
from jaxrl.configs.papers import _testbed
from jaxrl.papers import unsupervised


def get_config(scale: str = "laptop") -> ConfigDict:
    """The true reward has no weight. It is there to audit the vote."""
    config = _testbed.grpo(scale, "easy")
    config.reward = [part(unsupervised.majority), part(tasks.rewards.correct)]
    config.update(reward_weights=[1.0, 0.0], shaping=part(unsupervised.audit))
    if scale == "laptop":
        config.update(steps=400)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    start, early, late = (get_config(scale) for _ in range(3))
    start.steps, early.steps = 0, max(late.steps // 5, 1)
    return _testbed.claim(scale)(
        paper="How Far Can Unsupervised RLVR Scale LLM Training?, arXiv 2603.08660",
        statement="Trained on majority votes, a model scores higher after 80 steps than at the "
        "start, and than after 400.",
        arms={"start": start, "early": early, "late": late},
        higher="early",
        mechanism="train/reward/majority",
    )
