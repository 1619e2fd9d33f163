import os
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.errors import PassingError
from jaxrl.run import checksums, files, hosts
from jaxrl.run.checkpoints import Checkpoints
from jaxrl.run.experiment import State
from jaxrl.run.shelf import Shelf


def state(step):
    noise = jax.random.normal(jax.random.key(step), (4096,))
    arrays = {"key": jax.random.key(step), "w": {"a": noise, "b": jnp.ones(2, jnp.bfloat16)}}
    arrays["empty"] = jnp.zeros((0, 3))
    return State(arrays, {"step": step, 3: (None, [2**70, np.arange(step)])})


ABSTRACT = jax.eval_shape(lambda: state(0).arrays)


@pytest.fixture
def store(tmp_path):
    made = Checkpoints(Shelf(tmp_path), {})
    for step in (1, 2, 3):
        made.save(step, state(step))
        made.shelf.prune(2)
    return made


def test_a_partial_restore_may_ask_for_nothing(store):
    assert store.restore({}, partial=True)[1].records["step"] == 3


def test_the_newest_checkpoint_returns_whole_and_older_ones_are_pruned(store):
    step, restored = store.restore(ABSTRACT)
    assert (step, list(store.shelf.whole())) == (3, [2, 3])
    chex.assert_trees_all_equal(restored.arrays, state(3).arrays, strict=True)
    np.testing.assert_equal(restored.records, state(3).records)
    assert isinstance(restored.records[3], tuple)


def largest(folder):
    return max((f for f in folder.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: os.truncate(largest(folder), 100), "has 100 bytes"),
        (lambda folder: largest(folder).unlink(), "is missing"),
        (lambda folder: (folder / "commit.json").write_text("{"), "commit.json is not JSON"),
        (lambda folder: (folder / "records.npz").write_text(""), "records.npz has 0 bytes"),
        (lambda folder: (folder / "stray").mkdir(), "stray does not belong"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(store, caplog, damage, named):
    (store.shelf.folder / "9").mkdir()
    damage(store.shelf.folder / "3")
    step, restored = store.restore(ABSTRACT)
    assert step == 2
    assert "3 is damaged" in caplog.text and named in caplog.text
    chex.assert_trees_all_equal(restored.arrays, state(2).arrays)


def test_a_flipped_bit_in_any_file_is_found(store):
    each = [f for f in (store.shelf.folder / "3").rglob("*") if f.is_file() and f.stat().st_size]
    assert len(each) > 5
    for file in each:
        flip_a_bit(file)
        assert store.restore(ABSTRACT)[0] == 2, file
        flip_a_bit(file)
    (store.shelf.folder / "3" / ".DS_Store").write_text("harmless")
    assert store.restore(ABSTRACT)[0] == 3


def test_a_flipped_bit_in_a_large_array_is_found_by_its_own_checksum(tmp_path, caplog):
    store = Checkpoints(Shelf(tmp_path), {})
    store.save(1, State({"w": jnp.ones(2**20)}, {}))
    flip_a_bit(largest(tmp_path))
    with pytest.raises(UserError, match="no whole checkpoint"):
        store.restore({"w": jax.ShapeDtypeStruct((2**20,), jnp.float32)})
    assert "w fails its checksum" in caplog.text


@pytest.mark.parametrize("dtype", [bool, np.uint8, jnp.bfloat16, np.float32, np.complex128])
def test_a_checksum_is_the_same_in_any_pieces_and_depends_on_position(dtype):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 2 if dtype is bool else 200, (6, 5, 4)).astype(dtype)
    whole = checksums.of_piece(array, [0, 0, 0])
    pieces = [(array[i : i + 3, :, k : k + 2], [i, 0, k]) for i in (0, 3) for k in (0, 2)]
    assert sum(checksums.of_piece(*piece) for piece in pieces) % checksums.MODULUS == whole
    assert all(checksums.of_piece(np.roll(array, 1, a), [0, 0, 0]) != whole for a in range(3))


def test_a_store_that_is_briefly_away_condemns_no_checkpoint(store, monkeypatch):
    def fail(path):
        raise ConnectionResetError

    monkeypatch.setattr(files, "size", fail)
    with pytest.raises(PassingError, match="Cannot read") as caught:
        store.restore(ABSTRACT)
    assert hosts.verdict(caught.value)[0] == 75


def test_weights_that_are_not_finite_are_not_saved(store):
    store.finite = {"w.a"}
    bad = state(4)
    bad.arrays["w"]["a"] = bad.arrays["w"]["a"].at[7].set(jnp.inf)
    with pytest.raises(UserError, match="w.a is not finite"):
        store.save(4, bad)
    assert files.names(store.shelf.folder) == ["2", "3"]


@pytest.mark.parametrize(
    ("error", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, UserError)]
)
def test_a_save_that_fails_leaves_the_others_whole(store, monkeypatch, error, seen):
    def fail(*args):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_json", fail)
        with pytest.raises(seen):
            store.save(4, state(4))
    assert list(store.shelf.whole()) == [2, 3]
    store.shelf.tidy()
    store.save(4, state(4))
    assert files.names(store.shelf.folder) == ["2", "3", "4"]
    assert store.restore(ABSTRACT)[0] == 4


def test_another_type_is_refused_and_not_cast(store):
    wider = ABSTRACT | {"w": ABSTRACT["w"] | {"b": jax.ShapeDtypeStruct((2,), jnp.float32)}}
    with pytest.raises(UserError, match=r"w.b is bfloat16\[2\], but this config needs float32"):
        store.restore(wider)


def test_a_checkpoint_from_four_devices_loads_on_one(tmp_path):
    script = """if True:
        import jax, pathlib, sys
        from jaxrl.run.checkpoints import Checkpoints, Shelf, State
        jax.config.update("jax_num_cpu_devices", 4)
        split = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), jax.P("x"))
        arrays = {"w": jax.device_put(jax.numpy.arange(8.0), split)}
        Checkpoints(Shelf(pathlib.Path(sys.argv[1])), {}).save(1, State(arrays, {}))
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    _, restored = Checkpoints(Shelf(tmp_path), {}).restore(
        {"w": jax.ShapeDtypeStruct((8,), jnp.float32)}
    )
    np.testing.assert_array_equal(restored.arrays["w"], np.arange(8))


def test_a_record_that_would_need_pickle_is_named(tmp_path):
    with pytest.raises(UserError, match="state.parts.seen is a set"):
        Checkpoints(Shelf(tmp_path), {}).save(1, State({}, {"parts": {"seen": {1}}}))
