"""Between a Hugging Face `config.json` and a `Transformer`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.errors import UserError
from jaxrl.models.rope import Llama3Scaling
from jaxrl.models.transformer import Transformer

_CLASSES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_SCORER = "ForSequenceClassification"
_OWN_MODEL = "You can bring your own as --config.model=file.py:function."


def from_config(config: Mapping[str, Any], name: str) -> Transformer:
    """Refuses whatever would make our logits differ from the checkpoint's."""
    family = config.get("model_type")
    classes = config.get("architectures") or []
    scores = is_scorer(config)
    if family not in _CLASSES or (classes and _CLASSES[family] not in classes and not scores):
        raise UserError(
            f"{name} has the architecture {', '.join(classes) or family} (model_type {family!r}). "
            f"Supported: {', '.join(_CLASSES.values())}. {_OWN_MODEL}"
        )
    try:
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if unsupported := _unsupported(config, rope):
            raise UserError(f"{name} uses {unsupported}, which is not supported. {_OWN_MODEL}")
        width, heads = config["hidden_size"], config["num_attention_heads"]
        bias = family != "qwen2" and bool(config.get("attention_bias"))
        return Transformer(
            vocab_size=config["vocab_size"],
            width=width,
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=config.get("head_dim") or (128 if family == "qwen3" else width // heads),
            mlp_width=config["intermediate_size"],
            tied=scores or bool(config.get("tie_word_embeddings")),  # a scorer has no other head
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            rope_theta=rope.get("rope_theta") or config.get("rope_theta") or 10_000.0,
            rope_scaling=_scaling(rope),
            qkv_bias=bias or family == "qwen2",
            output_bias=bias,
            mlp_bias=family == "llama" and bool(config.get("mlp_bias")),
            qk_norm=family == "qwen3",
        )
    except KeyError as error:
        raise UserError(f"The config.json of {name} lacks {error}.") from None


def is_scorer(config: Mapping[str, Any]) -> bool:
    return any(name.endswith(_SCORER) for name in config.get("architectures") or ())


def as_scorer(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config of the reward model that is made from this one."""
    name = _CLASSES[config["model_type"]].replace("ForCausalLM", _SCORER)
    labels = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    return {**config, "architectures": [name], **labels}


def llama_config(net: Transformer) -> dict[str, Any]:
    """The config of a transformer that we made ourselves."""
    return {
        "architectures": [_CLASSES["llama"]],
        "model_type": "llama",
        "vocab_size": net.vocab_size,
        "hidden_size": net.width,
        "num_hidden_layers": net.layers,
        "num_attention_heads": net.heads,
        "num_key_value_heads": net.kv_heads,
        "head_dim": net.head_dim,
        "intermediate_size": net.mlp_width,
        "tie_word_embeddings": net.tied,
        "rms_norm_eps": net.norm_epsilon,
        "rope_theta": net.rope_theta,
        "bos_token_id": None,
        "dtype": "float32",
    }


def _rope_type(rope: Mapping[str, Any]) -> str:
    return rope.get("rope_type") or rope.get("type") or "default"


def _scaling(rope: Mapping[str, Any]) -> Llama3Scaling | None:
    if _rope_type(rope) == "default":
        return None
    return Llama3Scaling(*(rope[field.name] for field in dataclasses.fields(Llama3Scaling)))


def _unsupported(config: Mapping[str, Any], rope: Mapping[str, Any]) -> str | None:
    if _rope_type(rope) not in ("default", "llama3"):
        return f"the RoPE type {_rope_type(rope)!r}"
    if (rope.get("partial_rotary_factor") or config.get("partial_rotary_factor") or 1) != 1:
        return "partial_rotary_factor"
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        return f"the activation {config['hidden_act']!r}"
    if config.get("quantization_config"):
        return "quantised weights"
    windowed = config.get("max_window_layers", 28) < config["num_hidden_layers"]
    if set(config.get("layer_types") or ()) - {"full_attention"} or (
        config.get("use_sliding_window") and windowed and not config.get("layer_types")
    ):
        return "sliding-window attention"
    return None
