import json

import numpy as np
import pytest
import toys
from checkpoint_files import assert_same_tensors, read_tensors, write_llama

import jaxrl
from jaxrl import UserError
from jaxrl.models import load_pretrained, weights

IDS = [1, 5, 9, 3, 12]


@pytest.mark.parametrize(("tied", "width", "layers"), [(True, 8, 1), (False, 20, 11)])
def test_import_then_export_returns_every_tensor_at_any_size(
    tmp_path, monkeypatch, tied, width, layers
):
    tensors = write_llama(tmp_path / "in", tied=tied, width=width, layers=layers)
    monkeypatch.setattr(weights, "SHARD_BYTES", 500)
    run = jaxrl.train(toys.config(model=str(tmp_path / "in"), steps=0), tmp_path / "run")
    out = run.export(tmp_path / "out")
    assert len(list(out.glob("*.safetensors"))) > 1
    assert_same_tensors(read_tensors(out), tensors)
    np.testing.assert_array_equal(*(load_pretrained(f).logits(IDS) for f in (tmp_path / "in", out)))


@pytest.mark.parametrize(("tied", "lora"), [(True, None), (False, None), (True, "lora")])
def test_a_trained_model_keeps_its_logits_through_export(tmp_path, tied, lora):
    before = write_llama(tmp_path / "in", tied=tied)
    config = toys.config(model=str(tmp_path / "in"), lora=lora, penalty="entropy_bonus")
    config.update(steps=2, checkpoint_every=1, dump_every=2)
    out = jaxrl.train(config, tmp_path / "run").export(tmp_path / "out", step=1)
    batch = np.load(tmp_path / "run" / "batches" / "2.npz")  # sampled with the weights of step 1
    prompt, length = batch["prompt"][0, -batch["prompt_length"][0] :], batch["length"][0]
    old, new = (
        toys.plain_logprobs(prompt, batch["tokens"][0, :length], of=load_pretrained(folder))
        for folder in (tmp_path / "in", out)
    )
    np.testing.assert_allclose(new, batch["sampler_logprob"][0, :length], atol=1e-4)
    assert np.abs(new - old).max() > 1e-3
    assert read_tensors(out).keys() == before.keys()
    assert json.loads((out / "config.json").read_text())["dtype"] == "float32"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ({"architectures": ["LlamaForTokenClassification"]}, "LlamaForTokenClassification"),
        (
            {"architectures": ["LlamaForSequenceClassification"]},
            "reward model, which has no logits",
        ),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "RoPE type 'yarn'"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "RoPE type 'dynamic'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "lacks 'factor'"),
        ({"layer_types": ["sliding_attention"] * 2}, "sliding-window"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"intermediate_size": 13}, r"down_proj.weight has the shape \(8, 12\).*\(8, 13\)"),
        ({"tie_word_embeddings": True}, "lm_head.weight differs"),
        ({"edit": lambda t: t.pop("lm_head.weight")}, "lacks tensors: lm_head.weight"),
        ({"edit": lambda t: t.update(extra=np.ones(1))}, "unknown tensors: extra"),
    ],
)
def test_what_would_give_wrong_logits_is_refused_by_name(tmp_path, changes, message):
    write_llama(tmp_path, **changes)
    with pytest.raises(UserError, match=message):
        load_pretrained(tmp_path).logits(IDS)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_file_that_is_cut_short_or_missing_is_named(tmp_path, file):
    write_llama(tmp_path)
    for damage in (
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.unlink(),
    ):
        damage(tmp_path / file)
        with pytest.raises(UserError, match=file):
            model = load_pretrained(tmp_path)
            model.logits(model.tokenizer.stop_ids)


def test_a_run_refuses_frozen_weights_that_have_changed(tmp_path):
    write_llama(tmp_path / "in")
    run = jaxrl.train(
        toys.config(model=str(tmp_path / "in"), lora="lora", steps=0), tmp_path / "run"
    )
    write_llama(tmp_path / "in", edit=lambda tensors: tensors["model.norm.weight"].fill(1))
    with pytest.raises(UserError, match="starting model's files changed"):
        run.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
