"""GRPO that samples each batch, on half of the devices, while the one before is learned from.

It runs on the route-finding testbed. The scale `pod` is language/pod_8b, for a v6e-256.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs import check_scale
from jaxrl.configs.language import pod_8b, tiny
from jaxrl.language import corrections


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "smoke", "pod")
    config = pod_8b.get_config() if scale == "pod" else tiny.get_config(scale)
    config.update(staleness=1, sampler_share=0.5, correction=part(corrections.truncated_importance))
    return config
