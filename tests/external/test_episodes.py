import json
import struct
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toy_envs
import toy_episodes
import write_with_tensorflow
from tensorboardX.record_writer import RecordWriter

import jaxrl
from jaxrl import UserError
from jaxrl.data import read_episodes, write_episodes
from jaxrl.envs.adapters import from_gymnasium

minari, tfds = pytest.importorskip("minari"), pytest.importorskip("tensorflow_datasets")


@pytest.mark.parametrize("kind", toy_episodes.KINDS)
def test_rlds_round_trips(tmp_path, kind):
    episodes = toy_episodes.made(kind)
    toy_episodes.assert_same(read_episodes(write_episodes(tmp_path / "a", episodes)), episodes)


def test_tfds_itself_reads_our_rlds(tmp_path):
    episodes = toy_episodes.made()
    builder = tfds.builder_from_directory(write_episodes(tmp_path / "a", episodes))
    steps = list(builder.as_data_source("train")[3]["steps"])
    np.testing.assert_array_equal([s["observation"] for s in steps], episodes[3].observation)
    flags = [[bool(s[name]) for s in steps] for name in ("is_first", "is_last", "is_terminal")]
    assert flags == [[True] + [False] * 7] + [[False] * 7 + [True]] * 2


@pytest.fixture
def tfrecord(tmp_path):
    """Our records, in the frames of tensorboardX's writer."""
    from array_record.python.array_record_module import ArrayRecordReader

    folder = write_episodes(tmp_path / "a", toy_episodes.made())
    [shard], info = folder.glob("*.array_record*"), folder / "dataset_info.json"
    writer = RecordWriter(file := str(shard).replace(".array_record", ".tfrecord"))
    for record in ArrayRecordReader(str(shard)).read_all():
        writer.write(record)
    writer.close()
    shard.unlink()
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    return Path(file)


def test_tfrecord_is_read(tfrecord):
    toy_episodes.assert_same(read_episodes(tfrecord.parent), toy_episodes.made())


def test_a_damaged_tfrecord_is_refused(tfrecord):
    data = tfrecord.read_bytes()
    one = 16 + struct.unpack("<Q", data[:8])[0]
    cases = [
        (data[:99] + b"~" + data[100:], "damaged"),
        (data[:-1], "cut"),
        (data[:one], "holds 1"),
    ]
    for damaged, message in cases:
        tfrecord.write_bytes(damaged)
        with pytest.raises(UserError, match=message):
            list(read_episodes(tfrecord.parent))


@pytest.mark.parametrize("key", ["image", "state", "packed", None])
def test_files_that_tensorflow_wrote(key):
    expected = []
    for number in range(3):
        steps, ends = write_with_tensorflow.steps(number), number == 1
        seen = steps["observation"]
        flat = [seen[name].reshape(2 + number, -1) for name in ("image", "packed", "state")]
        own = {name: steps[name][:-1] for name in ("action", "reward")}
        own["observation"] = seen[key] if key else np.concatenate(flat, axis=1)
        expected.append(jaxrl.data.Episode(terminated=ends, truncated=not ends, **own))
    toy_episodes.assert_same(read_episodes(write_with_tensorflow.FOLDER, observation=key), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_dataset_that_minari_wrote_is_read_whole_and_trains(tmp_path, monkeypatch, storage):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make("CartPole-v1", max_episode_steps=25)
    env, rng, expected = (
        minari.DataCollector(env, data_format=storage),
        np.random.default_rng(0),
        [],
    )
    for seed in range(12):
        seen, rows = [env.reset(seed=seed)[0]], [(0, 0, False, False)]
        while not any(rows[-1][2:]):
            action = int(seen[-1][2:].sum() > 0) if seed % 2 else int(rng.integers(2))
            reached, *outcome, _ = env.step(action)
            seen, rows = [*seen, reached], [*rows, (action, *outcome)]
        action, reward, *ends = map(np.array, zip(*rows[1:], strict=True))
        flags = {"terminated": ends[0][-1], "truncated": ends[1][-1]}
        expected.append(
            jaxrl.data.Episode(observation=np.array(seen), action=action, reward=reward, **flags)
        )
    env.create_dataset("toy/cartpole-v0")
    assert {one.terminated for one in expected} == {True, False}
    for source in ("minari:toy/cartpole-v0", tmp_path / "toy/cartpole-v0"):
        toy_episodes.assert_same(read_episodes(source), expected)
    config = toy_envs.config("bc", "CartPole-v1", dataset="minari:toy/cartpole-v0", steps=2000)
    config.update(log_every=100, batch_size=64, agent={"optimizer": {"learning_rate": 3e-3}})
    first, *_, last = jaxrl.train(config, tmp_path / "run").metrics[1:]
    assert last["data/transitions"] == sum(map(len, expected))
    assert last["train/policy_loss"] < first["train/policy_loss"] - 0.02


class Mixed(gymnasium.Env):
    """Its keys are not declared in order, and one is a choice."""

    spaces = gymnasium.spaces
    observation_space = spaces.Dict([("z", spaces.Box(0, 9, (1,))), ("a", spaces.Discrete(3))])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"z": np.float32([7]), "a": 1}, {}

    def step(self, action):
        return {"z": np.float32([8]), "a": 2}, 1.0, True, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_episodes_look_as_their_environment_does_to_an_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recorded, live = minari.DataCollector(Mixed()), from_gymnasium(lambda _: Mixed()).make(None)
    recorded.reset(seed=0)
    recorded.step(0)
    recorded.create_dataset("toy/mixed-v0")
    [stored] = read_episodes("minari:toy/mixed-v0")
    seen = [live.reset()[0].tolist(), live.step(0)[0].tolist()]
    assert stored.observation.tolist() == seen == [[0, 1, 0, 7], [0, 0, 1, 8]]


def test_a_cut_shard_is_named(tmp_path):
    [shard] = write_episodes(tmp_path / "a", toy_episodes.made()).glob("*.array_record*")
    shard.write_bytes(shard.read_bytes()[:200])
    with pytest.raises(UserError, match=shard.name):
        list(read_episodes(tmp_path / "a"))
