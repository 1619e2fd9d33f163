"""On 8 simulated devices."""

import dataclasses
import re

import chex
import jax
import numpy as np
import optax
import pytest
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language.layout import Layout
from jaxrl.models import weights
from jaxrl.models.placement import Placement
from jaxrl.run import meshes

RAGGED = toys.batch(sizes=(4, 1, 3))
MIXED = {"data": 2, "fsdp": 2, "model": 2}
TENSOR = {"data": 1, "fsdp": 1, "model": 8}


def wide(*, tied=False):
    made = jaxrl.models.from_scratch(
        layers=2, width=32, heads=8, mlp_width=24, tied=tied, words=toys.WORDS
    )
    return dataclasses.replace(made, load=lambda: toys.sharp_params(made.network))


def experiment(tied=False, **changes):
    sgd = part(optax.sgd, learning_rate=1.0)
    return toys.experiment(
        model=part(wide, tied=tied), optimizer=sgd, max_grad_norm=None, **changes
    )


def updated(**changes):
    """With SGD at a rate of 1, the new weights show the gradient."""
    made = experiment(**changes)
    state = made.init(jax.random.key(0))
    return made._learner.update(state.arrays["policy"], made._untrained(state), RAGGED, 0)


@pytest.fixture(scope="module")
def alone():
    return jax.device_get(updated())


@pytest.mark.parametrize(
    ("changes", "shard"),
    [
        ({"mesh": {"data": 8}}, (2, 32, 24)),
        ({"mesh": {"fsdp": 8}, "remat": True}, (2, 4, 24)),
        ({"mesh": TENSOR}, (2, 32, 3)),
        ({"mesh": MIXED, "micro_batch": 1}, (2, 16, 12)),
        ({"mesh": MIXED, "kernels": "pallas"}, (2, 16, 12)),
    ],
)
def test_each_kind_of_mesh_gives_one_devices_loss_and_gradient(alone, changes, shard):
    done = updated(**changes)
    kernel = done.trainable.weights["params"]["layers"]["up_proj"]["kernel"]
    assert (len(kernel.devices()), kernel.addressable_data(0).shape) == (8, shard)
    assert toys.unpadded(done.metrics) == pytest.approx(
        toys.unpadded(alone.metrics), rel=1e-4, abs=1e-6
    )
    chex.assert_trees_all_close(done.trainable, alone.trainable, atol=2e-5)
    np.testing.assert_allclose(done.logprob, alone.logprob, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"lora": "lora"}, {"tied": True}])
def test_adapters_and_tied_embeddings_get_one_devices_gradient_too(changes):
    split, whole = (updated(**changes, mesh=mesh).trainable for mesh in (MIXED, {}))
    chex.assert_trees_all_close(*jax.device_get((split, whole)), atol=2e-5)


@pytest.mark.parametrize("changes", [{"mesh": MIXED}, {"mesh": {"fsdp": 8}, "sample_mesh": TENSOR}])
def test_a_whole_step_samples_and_learns_as_on_one_device(changes, prompts=2):
    def step(**changes):
        made = experiment(**changes, prompts=prompts, saved_samples=8)
        return made.step(made.init(jax.random.key(0)))

    (split, metrics), (whole, expected) = step(**changes), step()
    assert metrics["samples"] and [one["completion"] for one in metrics["samples"]] == [
        one["completion"] for one in expected["samples"]
    ]
    assert metrics["train/mismatch_max"] < 1e-3 < metrics["train/grad_norm"]
    trained = jax.device_get([state.arrays["policy"] for state in (split, whole)])
    chex.assert_trees_all_close(*trained, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("shape", meshes._shapes(8, "data"), ids=str)
@pytest.mark.parametrize("prompts", [2, 8])
def test_every_mesh_of_eight_takes_the_same_step(shape, prompts):
    test_a_whole_step_samples_and_learns_as_on_one_device({"mesh": shape._asdict()}, prompts)


@pytest.mark.parametrize("sample_batch", [2, 64])
def test_no_block_of_the_cache_leaves_its_device(sample_batch):
    made = experiment(mesh=MIXED, prompts=8, max_new_tokens=70, sample_batch=sample_batch)
    dim = made.programs()["sample"].memory["cache"][1].keys.shape[-1]
    for one in (made.programs()[name] for name in ("sample", "read")):
        text = one.fn.lower(*one.arguments).compile().as_text()
        moved = re.findall(r"= \(?\w+\[([\d,]+)\].* (?:all-gather|all-to-all|all-reduce)\(", text)
        assert moved
        assert not [shape for shape in moved if re.search(rf"\d,\d+,(32|70),(1,)?{dim}$", shape)]


def test_a_checkpoint_moves_between_meshes(tmp_path):
    whole = jaxrl.train(toys.config(), tmp_path / "whole")
    for steps, mesh in enumerate([{}, MIXED, {}], 1):
        moved = jaxrl.train(toys.config(steps=steps, mesh=mesh), tmp_path / "moved")
    for line, expected in zip(toys.timeless(moved), toys.timeless(whole), strict=True):
        assert toys.unpadded(line) == pytest.approx(toys.unpadded(expected), rel=1e-3, abs=1e-4)


def test_a_run_from_a_larger_machine_still_exports(tmp_path, monkeypatch):
    run = jaxrl.train(toys.config(steps=1, mesh=MIXED), tmp_path / "run")
    monkeypatch.setattr(jaxrl.language.Reinforcement, "devices", jax.devices()[:1])
    assert (run.export(tmp_path / "model") / "model.safetensors").exists()


def test_weights_are_read_a_shard_at_a_time(tmp_path, monkeypatch):
    model, sizes, piece = wide(), [], weights.Tensors.piece
    model.save(params := model.load(), tmp_path)

    def counted(tensors, name, index):
        found = piece(tensors, name, index)
        sizes.append((found.ndim, found.size / np.prod(tensors.shape(name))))
        return found

    monkeypatch.setattr(weights.Tensors, "piece", counted)
    placement = Placement(meshes.arrange(meshes.Shape(1, 4, 2), jax.devices()))
    loaded = placement.load(jaxrl.models.load_pretrained(tmp_path).load(), "float32")
    chex.assert_trees_all_equal(jax.device_get(loaded), params)
    assert {share for rank, share in sizes if rank == 2} == {1 / 8}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"mesh": {"model": 4}}, "model=4 does not divide the model's 2 key-value heads"),
        ({"mesh": {"data": 8}, "group_size": 2}, "8 does not divide an update's 4 sequences"),
        ({"mesh": {"data": 1, "fsdp": 3}, "prompts": 3}, "fsdp=3 does not divide embedding"),
        ({"mesh": {"data": 4, "fsdp": 4}}, "there are 8 devices"),
    ],
)
def test_a_mesh_that_does_not_divide_is_refused_with_some_that_do(changes, reason):
    with pytest.raises(UserError, match=reason) as caught:
        toys.experiment(**changes).abstract_arrays()
    suggestions = str(caught.value).splitlines()[1:]
    assert suggestions
    for line in suggestions:
        pairs = (flag.removeprefix("--config.mesh.").split("=") for flag in line.split())
        toys.experiment(**changes | {"mesh": {k: int(v) for k, v in pairs}}).abstract_arrays()


@pytest.mark.parametrize(
    ("prompt", "completion", "shards", "shape"),
    [(64, 32, 1, (2, 1, 8)), (64, 32, 4, (1, 4, 4)), (32, 512, 1, (2, 8, 1))],
)
def test_prompts_are_shared_where_that_saves_work(prompt, completion, shards, shape):
    tokens, problems = np.zeros((16, completion), int), [jaxrl.tasks.Problem("")] * 2
    batch = toys.new_batch(problems, [[1] * prompt] * 2, tokens, np.full(16, completion))
    rows = Layout.of(batch, 8, shards).rows
    assert rows.shape == shape and sorted(rows.ravel()) == list(range(16))
