"""Writes small Hugging Face folders with NumPy alone."""

import json

import ml_dtypes
import numpy as np
import safetensors.numpy
import tokenizers

WORDS = ["</s>", "<s>", "<eot>", "user", "assistant", *"abcdefghijk"]
TEMPLATE = (
    "{{ bos_token }} {% for m in messages %}{{ m.role }} {{ m.content }} <eot> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


def write_tokenizer(folder):
    """As Llama 3's: both it and its template add a BOS, and a turn has its own end token."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(WORDS[:3])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    backend.save(str(folder / "tokenizer.json"))
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    settings = special | {"chat_template": TEMPLATE, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, 2]}))


def write_llama(folder, *, tied=False, width=8, layers=2, edit=None, **config):
    """Returns the tensors, after `edit` has changed them."""
    shapes = {"model.embed_tokens": (16, width), "model.norm": (width,)}
    shapes |= {} if tied else {"lm_head": (16, width)}
    layer = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layer |= {f"self_attn.{n}_proj": (width // (2 if n in "kv" else 1), width) for n in "qkvo"}
    layer |= {
        "mlp.gate_proj": (12, width),
        "mlp.up_proj": (12, width),
        "mlp.down_proj": (width, 12),
    }
    shapes |= {f"model.layers.{i}.{name}": s for i in range(layers) for name, s in layer.items()}
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": rng.normal(0, 0.5, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    if edit:
        edit(tensors)
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 12}
    sizes |= {"vocab_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    base = {"model_type": "llama", "tie_word_embeddings": tied} | sizes
    (folder / "config.json").write_text(json.dumps(base | config))
    write_tokenizer(folder)
    return tensors


def read_tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {k: v for file in files for k, v in safetensors.numpy.load_file(file).items()}


def assert_same_tensors(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype, name
        assert np.array_equal(found[name], tensor), name
