"""GRPO on Llama-3.1-70B with 8k-token completions, for a v5p-512. Compiled, never run."""

from ml_collections import ConfigDict

from jaxrl import models, part
from jaxrl.configs.language import pod_8b

_NAME = "meta-llama/Llama-3.1-70B-Instruct"
_ARCHITECTURE = {
    "_name_or_path": _NAME,
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}


def get_config(scale: str = "pod") -> ConfigDict:
    config = pod_8b.get_config(scale)
    if scale == "pod":
        config.model = part(models.load_pretrained, name=_NAME, config=_ARCHITECTURE)
    return config
