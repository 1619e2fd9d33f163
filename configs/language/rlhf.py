"""RLHF in three stages: supervised training, a reward model made from that, and PPO against it.

InstructGPT, arXiv 2203.02155. It runs on the route-finding testbed, whose own check gives the true
`eval/success`. The scale `pretrained` starts from SmolLM2-135M-Instruct, and each of its stages
takes `--config.task`.
"""

from ml_collections import ConfigDict

from jaxrl import part
from jaxrl.configs import check_scale
from jaxrl.configs.language import ppo, reward_model, sft
from jaxrl.language import rewards


def get_config(scale: str = "laptop") -> ConfigDict:
    check_scale(scale, "laptop", "pretrained", "smoke")
    own = {"laptop": "tiny", "pretrained": "laptop"}.get(scale, scale)
    config, scorer = ppo.get_config(own), reward_model.get_config(own)
    # What a stage leaves at None, it takes from the config around it.
    inherited = dict.fromkeys(["task", "max_prompt_tokens", "max_new_tokens"])
    scorer.update(model=None, **inherited)
    config.reward = part(rewards.reward_model, model=scorer)
    if scale == "pretrained":
        config.update(model=sft.get_config(), max_new_tokens=256, micro_batch=8)
        config.model.update(inherited)
    return config
