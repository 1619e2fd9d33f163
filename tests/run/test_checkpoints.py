import os
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.run import checkpoints
from jaxrl.run.checkpoints import Checkpoints
from jaxrl.run.experiment import State
from jaxrl.run.folder import committed_steps


def state(step):
    noise = jax.random.normal(jax.random.key(step), (4096,))
    arrays = {"key": jax.random.key(step), "w": {"a": noise, "b": jnp.ones(2, jnp.bfloat16)}}
    arrays["empty"] = jnp.zeros((0, 3))
    return State(arrays, {"step": step, 3: (None, [2**70, np.arange(step)])})


ABSTRACT = jax.eval_shape(lambda: state(0).arrays)


@pytest.fixture
def store(tmp_path):
    made = Checkpoints(tmp_path, {})
    for step in (1, 2, 3):
        made.save(step, state(step))
        made.prune(2)
    return made


def test_a_partial_restore_may_ask_for_nothing(store):
    assert store.restore({}, partial=True)[1].records["step"] == 3


def test_the_newest_checkpoint_returns_whole_and_older_ones_are_pruned(store):
    step, restored = store.restore(ABSTRACT)
    assert (step, committed_steps(store.folder)) == (3, [2, 3])
    chex.assert_trees_all_equal(restored.arrays, state(3).arrays, strict=True)
    np.testing.assert_equal(restored.records, state(3).records)
    assert isinstance(restored.records[3], tuple)


def largest(folder):
    return max((f for f in folder.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)


def flip_a_bit(folder):
    data = bytearray(largest(folder).read_bytes())
    data[len(data) // 2] ^= 1
    largest(folder).write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: os.truncate(largest(folder), 100),
        lambda folder: (folder / "commit.json").unlink(),
        lambda folder: (folder / "commit.json").write_text("{"),
        lambda folder: (folder / "records.npz").write_text(""),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(store, damage):
    (store.folder / "9").mkdir()
    damage(store.folder / "3")
    step, restored = store.restore(ABSTRACT)
    assert step == 2
    chex.assert_trees_all_equal(restored.arrays, state(2).arrays)


@pytest.mark.parametrize(
    ("error", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, UserError)]
)
def test_a_save_that_fails_leaves_the_others_whole(store, monkeypatch, error, seen):
    def fail(*args):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_json", fail)
        with pytest.raises(seen):
            store.save(4, state(4))
    assert committed_steps(store.folder) == [2, 3]
    store.save(4, state(4))
    assert store.restore(ABSTRACT)[0] == 4


def test_another_type_is_refused_and_not_cast(store):
    wider = ABSTRACT | {"w": ABSTRACT["w"] | {"b": jax.ShapeDtypeStruct((2,), jnp.float32)}}
    with pytest.raises(UserError, match=r"w.b is bfloat16\[2\], but this config needs float32"):
        store.restore(wider)


def test_a_checkpoint_from_four_devices_loads_on_one(tmp_path):
    script = """if True:
        import jax, pathlib, sys
        from jaxrl.run.checkpoints import Checkpoints, State
        jax.config.update("jax_num_cpu_devices", 4)
        split = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), jax.P("x"))
        arrays = {"w": jax.device_put(jax.numpy.arange(8.0), split)}
        Checkpoints(pathlib.Path(sys.argv[1]), {}).save(1, State(arrays, {}))
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    _, restored = Checkpoints(tmp_path, {}).restore({"w": jax.ShapeDtypeStruct((8,), jnp.float32)})
    np.testing.assert_array_equal(restored.arrays["w"], np.arange(8))


def test_a_record_that_would_need_pickle_is_named(tmp_path):
    with pytest.raises(UserError, match="state.parts.seen is a set"):
        Checkpoints(tmp_path, {}).save(1, State({}, {"parts": {"seen": {1}}}))
