"""Mirror descent with a reward for brevity makes right answers shorter."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.papers import kimi
from jaxrl.tasks import curricula


def get_config(scale: str = "laptop") -> ConfigDict:
    """The long level, where a right route may be a dozen hops longer than it need be."""
    config = _testbed.centred(scale, "long")
    config.curriculum = part(curricula.prioritised)
    config.shaping = part(kimi.brevity, warmup=config.steps // 4)
    config.objective = part(kimi.mirror_descent)
    config.optimizer = part(kimi.restarting_adam, learning_rate=5e-4, every=config.minibatches)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    plain = get_config(scale)
    plain.shaping = []
    return _testbed.claim(scale, "eval/wordiness")(
        paper="Kimi k1.5, arXiv 2501.12599",
        statement="Right answers exceed the shortest by more without the length reward.",
        arms={"no length reward": plain, "length reward": get_config(scale)},
        higher="no length reward",
        mechanism="train/brevity",
    )
