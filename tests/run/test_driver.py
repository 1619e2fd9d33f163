"""The driver, on an experiment that needs no compiling."""

import dataclasses
import os
import resource
import shutil
import signal
import subprocess
import sys
from typing import ClassVar

import jax
import jax.numpy as jnp
import pytest
import toys
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

import jaxrl
from jaxrl import UserError, part
from jaxrl.run import files, folder
from jaxrl.run.experiment import Experiment, State
from jaxrl.run.parts import Coefficient

EVENTS = {}  # step: what to do during it


@dataclasses.dataclass
class Walk(Experiment):
    rate: Coefficient = 1.0
    progress: ClassVar = {"x": "train/x"}

    def init(self, key):
        return State({"x": jax.random.normal(key)}, {"step": 0})

    def abstract_arrays(self):
        return {"x": jax.ShapeDtypeStruct((), jnp.float32)}

    def step(self, state):
        step = state.records["step"] + 1
        EVENTS.pop(step, lambda: None)()
        x = state.arrays["x"] + (self.rate(step - 1) if callable(self.rate) else self.rate)
        return State({"x": x}, {"step": step}), {"train/x": x, "samples": [{"n": step}]}

    def evaluate(self, state, key):
        return {"eval/x": state.arrays["x"] + jax.random.normal(key)}


def train(path, **changes):
    return jaxrl.train(jaxrl.new_config(Walk, **{"steps": 7} | changes), path)


def test_a_run_evaluates_at_both_ends_and_fills_its_folder(tmp_path):
    run = train(tmp_path, eval_every=3, checkpoint_every=2)
    assert [line["step"] for line in run.metrics] == list(range(8))
    assert [line["step"] for line in run.metrics if "eval/x" in line] == [0, 3, 6, 7]
    assert list(folder.shelf(tmp_path).whole()) == [6, 7]
    assert run.manifest["packages"]["jax"] == jax.__version__
    assert list(tmp_path.rglob("events.out.tfevents*"))
    assert run.evaluate() == {"step": 7, "eval/x": run.metrics[-1]["eval/x"]}


def fail():
    raise UserError("the reward broke")


@pytest.mark.parametrize(
    ("event", "error", "saved"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, 3),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), KeyboardInterrupt, 3),
        (fail, UserError, 2),
    ],
)
def test_a_run_that_is_stopped_saves_and_then_resumes(tmp_path, event, error, saved):
    EVENTS[3] = event
    with pytest.raises(error):
        train(tmp_path / "a")
    assert list(folder.shelf(tmp_path / "a").whole()) == [saved]
    assert toys.timeless(train(tmp_path / "a")) == toys.timeless(train(tmp_path / "b"))


def test_after_a_crash_lines_past_the_checkpoint_are_written_once(tmp_path):
    run = train(tmp_path, checkpoint_every=4)
    before = toys.timeless(run), run.samples
    (tmp_path / "checkpoints" / "7" / "commit.json").write_text("{")
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('\0\0\0: 1}\n{"step": 8, "tr')
    assert (toys.timeless(train(tmp_path, checkpoint_every=4)), run.samples) == before
    assert (tmp_path / "checkpoints/7/commit.json").read_text() == "{"
    assert "commit.json is not JSON" in (tmp_path / "checkpoints/7.damaged").read_text()
    assert folder.shelf(tmp_path).whole()[7].name == "7.1"
    elapsed = [line["time/elapsed"] for line in run.metrics]
    assert elapsed == sorted(elapsed)


def test_the_logs_of_a_run_without_checkpoints_are_kept_when_another_takes_its_folder(tmp_path):
    before = train(tmp_path).metrics
    shutil.rmtree(tmp_path / "checkpoints")
    assert train(tmp_path, rate=2).metrics != before
    assert jaxrl.open_run(tmp_path / "earlier_1").metrics == before


def test_stray_folders_are_named_and_kept_and_unfinished_saves_are_cleared(tmp_path, caplog):
    train(tmp_path, steps=4, checkpoint_every=2)
    (tmp_path / "checkpoints/4/commit.json").unlink()
    for name in ("5/notes.txt", "old/notes.txt", "6/half", "6.unfinished"):
        files.write_bytes(tmp_path / "checkpoints" / name, b"")
    assert train(tmp_path, checkpoint_every=1).evaluate()["step"] == 7
    assert files.names(tmp_path / "checkpoints") == ["4", "5", "6", "7", "old"]
    assert not (tmp_path / "checkpoints/6/half").exists()
    assert all(f"checkpoints/{name} is not a checkpoint" in caplog.text for name in (4, 5, "old"))


def test_tensorboard_reads_the_same_numbers(tmp_path):
    train(tmp_path, steps=2)
    run, starts, found = train(tmp_path, steps=200), [], []
    for file in sorted(tmp_path.glob("tensorboard/events.out.tfevents.*")):
        data, theirs = file.read_bytes(), RecordWriter(str(tmp_path / "theirs"))
        while data:  # a length and its checksum, then an event and its own
            size = int.from_bytes(data[:8], "little")
            theirs.write(record := data[12 : 12 + size])
            event, data = Event.FromString(record), data[16 + size :]
            starts += [event.step] * (event.session_log.status == SessionLog.START)
            found += [
                (event.step, v.simple_value) for v in event.summary.value if v.tag == "train/x"
            ]
        theirs.close()
        assert file.read_bytes() == (tmp_path / "theirs").read_bytes()
    assert starts == [0, 3]
    assert found == [(line["step"], line["train/x"]) for line in run.metrics[1:]]


def test_training_imports_no_slow_library():
    code = "import sys, jaxrl.run.driver, jaxrl.control, jaxrl.language; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib", "scipy.stats", "scipy.signal"} & set(loaded)


def test_a_finished_run_is_left_as_it_is(tmp_path):
    assert train(tmp_path).metrics == train(tmp_path).metrics


def test_more_steps_keep_the_schedule_that_the_run_began_with(tmp_path):
    rate = part(jaxrl.schedules.linear, peak=1.0)
    train(tmp_path, rate=rate, steps=4)
    run = train(tmp_path, rate=rate, steps=6)
    assert (run.config["steps"], run.config["rate"]["horizon"]) == (6, 4)
    assert run.metrics[6]["train/x"] == run.metrics[4]["train/x"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"rate": 2}, "config.rate: was 1.0, now 2.0"), ({"seed": 1}, "seed"), ({"steps": 3}, "past")],
)
def test_another_config_cannot_take_over_a_run(tmp_path, changes, message):
    run = train(tmp_path)
    before = run.metrics, run.config
    with pytest.raises(UserError, match=message):
        train(tmp_path, **changes)
    assert (run.metrics, run.config) == before


def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(tmp_path):
    with folder.claim(tmp_path), pytest.raises(UserError, match="Another process"):
        train(tmp_path)
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        train(tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_64_bit_mode_is_refused_before_a_folder_is_made(tmp_path):
    with jax.enable_x64(), pytest.raises(UserError, match="JAX_ENABLE_X64"):
        train(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_newer_format_is_refused(tmp_path):
    files.write_json(tmp_path / "manifest.json", {"format_version": folder.FORMAT_VERSION + 1})
    with pytest.raises(UserError, match="Upgrade jaxrl"):
        jaxrl.open_run(tmp_path)


def test_a_failed_last_write_reaches_the_exit_status(cli, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        status, _, err = cli("train", __file__, "--workdir", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "Could not save step 2" in err
    assert not list((tmp_path / "checkpoints").iterdir())


class Heavy(Walk):
    def step(self, state):
        return State(state.arrays | {"large": jnp.ones(2**21)}, {}), {}


def get_config():
    return jaxrl.new_config(Heavy, steps=2)
