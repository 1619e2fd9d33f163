"""On stale samples, the weight against the sampler is what keeps training stable."""

from ml_collections import ConfigDict

from jaxrl import Claim, part
from jaxrl.configs.papers import _testbed
from jaxrl.language import objectives
from jaxrl.ops import aggregations
from jaxrl.papers import minirl


def get_config(scale: str = "laptop") -> ConfigDict:
    config = _testbed.stale(scale)
    config.objective = part(minirl.objective)
    return config


def get_claim(scale: str = "laptop") -> Claim:
    unweighted = get_config(scale)
    unweighted.objective = part(
        objectives.clipped, high=0.27, aggregation=aggregations.sequence_sum
    )
    return _testbed.claim(scale)(
        paper="Stabilizing Reinforcement Learning with LLMs, arXiv 2512.01374",
        statement="On samples that are 32 updates old, MiniRL scores higher with its weight "
        "against the sampler than without.",
        arms={"MiniRL": get_config(scale), "MiniRL, no weight": unweighted},
        higher="MiniRL",
        mechanism="train/staleness",
    )
