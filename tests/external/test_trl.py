"""Against TRL: the same model and batch give the same loss, and the same step of plain SGD."""

import json

import numpy as np
import optax
import pytest
import toys
from checkpoint_files import read_tensors, write_llama

import jaxrl
from jaxrl import part
from jaxrl.language import objectives
from jaxrl.models import weights
from jaxrl.ops import aggregations

torch = pytest.importorskip("torch")
trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")
transformers = pytest.importorskip("transformers")

RATE, STEPS = 0.15, 3
PAIRS = [
    {
        "prompt": [{"role": "user", "content": prompt}],
        "chosen": [{"role": "assistant", "content": chosen}],
        "rejected": [{"role": "assistant", "content": rejected}],
    }
    for prompt, chosen, rejected in [
        ("a b", "c", "d e f"),
        ("g", "h i j k", "a"),
        ("c c d", "b a", "b"),
    ]
]
QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "gradient_checkpointing": False}
SGD = QUIET | {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant"}
SGD |= {"max_grad_norm": 0, "max_steps": STEPS, "per_device_train_batch_size": len(PAIRS)}
SGD |= {"logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}


@pytest.fixture
def folder(tmp_path):
    write_llama(tmp_path / "model", architectures=["LlamaForCausalLM"])
    return tmp_path / "model"


def loaded(folder, kind=None):
    model = (kind or transformers.AutoModelForCausalLM).from_pretrained(folder, dtype=torch.float32)
    return {"model": model, "processing_class": transformers.AutoTokenizer.from_pretrained(folder)}


def train_ours(experiment, model, objective, work):
    (file := work.parent / "pairs.jsonl").write_text("\n".join(map(json.dumps, PAIRS)))
    config = jaxrl.new_config(experiment, model=str(model), objective=objective, max_grad_norm=None)
    config.update(task=part(jaxrl.tasks.from_file, path=str(file), held_out=0), eval_problems=0)
    config.update(optimizer=part(optax.sgd, learning_rate=RATE), prompts=len(PAIRS), steps=STEPS)
    run = jaxrl.train(config, work)
    return [line["train/loss"] for line in run.metrics[-STEPS:]], run.export(work / "export")


def assert_alike(trainer, losses, export):
    trainer.train()
    theirs = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    np.testing.assert_allclose(losses, theirs, atol=2e-4)
    assert abs(losses[-1] - losses[0]) > 0.01
    ours = read_tensors(export)
    for name, tensor in trainer.model.named_parameters():
        np.testing.assert_allclose(ours[name], tensor.detach().numpy(), atol=1e-4, err_msg=name)


def test_dpo(folder, tmp_path):
    ours = train_ours(
        jaxrl.language.Preferences, folder, part(objectives.dpo, beta=0.3), tmp_path / "a"
    )
    trainer = trl.DPOTrainer(
        **loaded(folder),
        ref_model=loaded(folder)["model"],
        args=trl.DPOConfig(tmp_path / "b", beta=0.3, **SGD),
        train_dataset=datasets.Dataset.from_list(PAIRS),
    )
    assert_alike(trainer, *ours)


def test_a_reward_model_that_we_exported_trains_on_alike(folder, tmp_path):
    kind, loss = jaxrl.language.RewardModelling, part(objectives.bradley_terry, centring=0.05)
    start = train_ours(kind, folder, loss, tmp_path / "start")[1]
    trainer = trl.RewardTrainer(
        **loaded(start, transformers.AutoModelForSequenceClassification),
        args=trl.RewardConfig(tmp_path / "b", center_rewards_coefficient=0.05, **SGD),
        train_dataset=datasets.Dataset.from_list(PAIRS),
    )
    assert_alike(trainer, *train_ours(kind, start, loss, tmp_path / "a"))


def clipped(aggregation, **options):
    return part(objectives.clipped, aggregation=aggregation, **options)


VARIANTS = {
    "GRPO": (clipped(aggregations.sequence_mean), {"loss_type": "grpo", "beta": 0.04}),
    "Dr. GRPO": (clipped(aggregations.constant), {"loss_type": "dr_grpo"}),
    "DAPO": (
        clipped(aggregations.token_mean, high=0.28),
        {"loss_type": "dapo", "epsilon_high": 0.28},
    ),
    "CISPO": (part(objectives.cispo, cap=1.3), {"loss_type": "cispo", "epsilon_high": 1.3}),
    "GSPO": (
        part(objectives.gspo, low=0.1, high=0.1),
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.1},
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_grpo_and_its_variants(name, folder, tmp_path):
    objective, options = VARIANTS[name]
    experiment = toys.experiment(
        model=str(folder),
        objective=objective,
        penalty=part(objectives.kl, beta=options.get("beta", 0.0)),
        optimizer=part(optax.sgd, learning_rate=1.0),
        max_grad_norm=None,
    )
    learner, batch, rng = experiment._learner, toys.batch(), np.random.default_rng(1)
    start = {"params": experiment._start.base(None, "float32")}
    before = weights.to_tensors(learner.policy.network, start["params"], None)
    before = {key: tensor.copy() for key, tensor in before.items()}
    noise = rng.normal(0, 0.3, (2, *batch.mask.shape))
    old, reference = (learner.policy.score(start, batch, 1.0).logprob + noise).astype(np.float32)
    advantage = rng.normal(size=len(old)).astype(np.float32)
    batch = batch.replace(old_logprob=old, reference_logprob=reference, advantage=advantage)
    done = learner.update(learner.init(start), {}, batch, 0)
    after = weights.to_tensors(learner.policy.network, done.trainable.weights["params"], None)

    sizes = {"max_completion_length": 6, "num_generations": 4, "per_device_train_batch_size": 12}
    trainer = trl.GRPOTrainer(
        **loaded(folder),
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        args=trl.GRPOConfig(tmp_path, use_bias_correction_kl=False, **sizes, **QUIET, **options),
        train_dataset=datasets.Dataset.from_list(PAIRS),
    )
    width = batch.prompt.shape[1]
    inputs = {
        "prompt_ids": batch.prompt.astype(int),
        "prompt_mask": (np.arange(width) >= width - batch.prompt_length[:, None]).astype(int),
        "completion_ids": batch.tokens.astype(int),
        "completion_mask": batch.mask.astype(int),
        "advantages": advantage,
        "old_per_token_logps": old,
        "ref_per_token_logps": reference,
        "num_items_in_batch": batch.mask.sum(),
    }
    trainer.current_gradient_accumulation_steps = 1
    loss = trainer.compute_loss(trainer.model, {k: torch.tensor(v) for k, v in inputs.items()})
    loss.backward()
    assert done.metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert 0 < done.metrics["clip_fraction"] < 1
    for key, tensor in trainer.model.named_parameters():
        np.testing.assert_allclose(before[key] - after[key], tensor.grad, atol=2e-5, err_msg=key)
