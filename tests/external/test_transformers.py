"""Against transformers, as an independent implementation of the same models."""

from pathlib import Path

import numpy as np
import pytest
import toys
from checkpoint_files import assert_same_tensors, read_tensors, write_tokenizer

import jaxrl
from jaxrl.models import hub, load_pretrained

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IDS = np.random.default_rng(0).integers(0, 16, (2, 96))  # past the scaled model's first context
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
FAMILIES = {
    "llama": ("llama", {}),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-2}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "head_dim": 16}),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "qwen3": ("qwen3", {"head_dim": 12}),
}
PROMPTS = [
    "What is 12 + 345?",
    "  naïve\n\n数学 🙂<|im_end|> ",
    [{"role": "user", "content": "What is 3 - 9?"}],
    [{"role": r, "content": f" {r}\n"} for r in ("system", "user", "assistant", "user")],
]


def their_logits(name, ids, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy()


def their_ids(tokenizer, prompt):
    if isinstance(prompt, str):
        return tokenizer(prompt).input_ids
    return tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]


def round_trip(name, folder):
    config = toys.config(model=str(name), steps=0)
    return read_tensors(jaxrl.train(config, folder / "idle").export(folder / "same"))


def write_random(folder, family, tied):
    kind, options = FAMILIES[family]
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 16}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = transformers.AutoConfig.for_model(kind, tie_word_embeddings=tied, **sizes, **options)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, 1.0 if "norm" in name else 0.0, 0.25)
    model.save_pretrained(folder, max_shard_size="30KB")
    write_tokenizer(folder)
    assert (folder / hub.INDEX).exists()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_random_checkpoints_through_import_training_and_export(tmp_path, family, tied):
    write_random(start := tmp_path / "in", family, tied)
    before = load_pretrained(start).logits(IDS)
    np.testing.assert_allclose(before, their_logits(start, IDS), atol=1e-3, rtol=0)
    assert_same_tensors(round_trip(start, tmp_path), read_tensors(start))

    config = toys.config(model=str(start), penalty="entropy_bonus", lora="lora" if tied else None)
    run = jaxrl.train(config, tmp_path / "run")
    assert run.metrics[-1]["train/mismatch_max"] < 1e-3
    after = their_logits(run.export(tmp_path / "out"), IDS)
    np.testing.assert_allclose(
        load_pretrained(tmp_path / "out").logits(IDS), after, atol=1e-3, rtol=0
    )
    assert np.abs(after - before).max() > 0.01


def test_a_model_trained_from_scratch_loads_in_transformers(tmp_path):
    out = jaxrl.train(toys.config(), tmp_path / "run").export(tmp_path / "out")
    ours = load_pretrained(out)
    np.testing.assert_allclose(ours.logits(IDS % 8), their_logits(out, IDS % 8), atol=1e-3, rtol=0)
    assert their_ids(transformers.AutoTokenizer.from_pretrained(out), "a g") == [1, 7]


def test_token_ids_match_where_tokenizer_and_template_both_add_a_bos(tmp_path):
    write_random(tmp_path, "llama", True)
    ours, theirs = load_pretrained(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for prompt in ("a b", [{"role": "user", "content": "a b"}]):
        assert ours.tokenizer.encode(prompt) == their_ids(theirs, prompt)


def test_smollm2_token_ids_and_logits():
    ours, theirs = load_pretrained(SMOL), transformers.AutoTokenizer.from_pretrained(SMOL)
    for prompt in PROMPTS:
        assert ours.tokenizer.encode(prompt) == their_ids(theirs, prompt)
    ids = [their_ids(theirs, PROMPTS[2])]
    expected = their_logits(SMOL, ids, dtype=torch.float32)
    np.testing.assert_allclose(ours.logits(ids), expected, atol=1e-3, rtol=0)


def test_smollm2_returns_every_tensor(tmp_path):
    found = round_trip(SMOL, tmp_path)
    assert_same_tensors(found, read_tensors(Path(hub.ModelFiles(SMOL).folder)))


def test_smollm2_after_a_step_gives_the_samplers_probabilities_in_transformers(tmp_path):
    config = jaxrl.load_config("language/grpo")
    config.update(steps=2, prompts=1, eval_problems=0, penalty="entropy_bonus", temperature=0.7)
    config.update(checkpoint_every=1, dump_every=2)
    run = jaxrl.train(config, tmp_path / "run")
    assert max(line["train/mismatch_max"] for line in run.metrics[1:]) < 1e-3
    out, batch = run.export(tmp_path / "out", step=1), np.load(run.path / "batches" / "2.npz")
    start = batch["prompt_length"][0]
    ids = np.concatenate([batch["prompt"][:, -start:], batch["tokens"]], axis=1)
    logits = their_logits(out, ids)
    np.testing.assert_allclose(load_pretrained(out).logits(ids), logits, atol=1e-3, rtol=0)
    logprobs = torch.tensor(logits[:, start - 1 : -1] / 0.7).log_softmax(-1).numpy()
    picked = np.take_along_axis(logprobs, batch["tokens"][..., None], -1)[..., 0]
    np.testing.assert_allclose(picked * batch["mask"], batch["sampler_logprob"], atol=1e-3)
