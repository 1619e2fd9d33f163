"""On-policy distillation: a frozen teacher grades every token that the student samples.

On the route-finding testbed, the teacher is a stage: the student after GRPO. The scale `pretrained`
has SmolLM2-360M-Instruct teach the demo's model. The reward is only reported.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs import check_scale
from jaxrl.configs.language import grpo, tiny
from jaxrl.language import advantages, objectives
from jaxrl.ops import aggregations


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "pretrained", "smoke")
    if scale == "pretrained":
        config, teacher = grpo.get_config(), "HuggingFaceTB/SmolLM2-360M-Instruct"
    else:
        config, teacher = tiny.get_config(scale), tiny.get_config(scale)
        teacher.update(model=None, task=None, max_prompt_tokens=None, max_new_tokens=None)
    config.advantage = part(advantages.distillation, teacher=teacher)
    config.objective = part(objectives.clipped, aggregation=aggregations.token_mean)
    config.penalty = []
    return config
