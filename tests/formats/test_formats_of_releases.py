"""What a release wrote opens in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import toys

import jaxrl
from jaxrl.run import files
from jaxrl.run.folder import FORMAT_VERSION

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
KINDS = pytest.mark.parametrize("kind", ["language", "control"])


def copied(version, name, tmp_path):
    return shutil.copytree(HERE / str(version) / name, tmp_path / name)


@KINDS
def test_a_finished_run_scores_as_it_did_and_exports(version, kind, tmp_path):
    run = jaxrl.open_run(copied(version, f"{kind}_finished", tmp_path))
    assert run.manifest["format_version"] == version
    logged = {k: v for k, v in run.metrics[-1].items() if k.startswith("eval/") and v is not None}
    found = run.evaluate()
    assert logged and {k: found[k] for k in logged} == pytest.approx(logged, rel=1e-3)
    assert list(run.export(tmp_path / "out").glob("*.safetensors"))


@KINDS
def test_a_half_finished_run_resumes_to_the_same_end(version, kind, tmp_path):
    folder = copied(version, f"{kind}_half", tmp_path)
    last = toys.timeless(jaxrl.train(jaxrl.load_config(folder / "config.json"), folder))[-1]
    wanted = toys.timeless(jaxrl.open_run(HERE / str(version) / f"{kind}_finished"))[-1]
    wanted = {key: value for key, value in wanted.items() if value is not None}
    assert (folder / "checkpoints" / str(wanted["step"])).is_dir()
    assert {k: last[k] for k in wanted} == pytest.approx(wanted, rel=1e-2, abs=1e-4)


def test_a_run_resumes_without_options_that_came_later(version, tmp_path):
    folder = copied(version, "control_finished", tmp_path)
    saved = files.read_json(folder / "config.json")
    del saved["dataset_share"], saved["agent"]["value"], saved["agent"]["optimizer"]["b1"]
    files.write_json(folder / "config.json", saved)
    config = jaxrl.load_config(folder / "config.json")
    config.agent.optimizer.b1 = 0.5
    with pytest.raises(jaxrl.UserError, match=r"optimizer\.b1: was None, now 0\.5"):
        jaxrl.train(config, folder)
    assert jaxrl.train(jaxrl.load_config(folder / "config.json"), folder).config["dataset_share"]


@pytest.mark.parametrize("name", ["episodes.npz", "episodes.hdf5", "episodes_rlds"])
def test_a_collected_dataset_holds_cartpoles_episodes(version, name):
    pytest.importorskip("tensorflow_datasets" if name.endswith("rlds") else "h5py")
    episodes = list(jaxrl.data.read_episodes(HERE / str(version) / name))
    assert len(episodes) == 2
    for episode in episodes:
        place, speed = episode.observation[:, 0], episode.observation[:, 1]
        np.testing.assert_allclose(np.diff(place), 0.02 * speed[:-1], atol=1e-6)
        np.testing.assert_array_equal(np.diff(speed) > 0, episode.action == 1)
        assert episode.reward.sum() == len(episode.action)
