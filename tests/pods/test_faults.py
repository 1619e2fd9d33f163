"""What happens to the other processes when one is signalled, fails or dies."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import toys

import jaxrl
from jaxrl.run import folder, hosts


def wait_for(file):
    deadline = time.monotonic() + 120
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def endings(running, timeout=120):
    said = [process.communicate(timeout=timeout)[1] for process in running]
    return [process.returncode for process in running], said


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_sigterm_to_one_saves_at_an_agreed_step(start, train, tmp_path, victim):
    running = start("count", tmp_path / "run", "steps=500", "checkpoint_every=0", "pause=0.1")
    wait_for(tmp_path / "underway")
    running[victim].send_signal(signal.SIGTERM)
    statuses, said = endings(running)
    [step] = folder.shelf(tmp_path / "run").whole()
    assert statuses == [143, 143] and 3 <= step < 100
    assert all(f"Saved step {step} " in own for own in said)
    train("count", tmp_path / "run", "steps=100", "checkpoint_every=0", hosts=1)
    assert [line.get("train/x") for line in jaxrl.open_run(tmp_path / "run").metrics] == [
        None,
        *range(4096, 4196),
    ]


def test_an_exception_in_one_ends_all_and_is_shown_by_all(start, tmp_path):
    statuses, said = endings(start("count", tmp_path / "run", "trouble=raise"))
    assert time.time() - float((tmp_path / "raised").read_text()) < 15
    assert statuses == [2, 2]
    assert all("Host 1 failed: ZeroDivisionError: the last host's own" in own for own in said)
    assert list(folder.shelf(tmp_path / "run").whole()) == [2]


def test_an_exception_in_all_saves_the_last_whole_step(start, tmp_path):
    running = start("count", tmp_path / "run", "trouble=everywhere", "checkpoint_every=0")
    statuses, said = endings(running)
    assert statuses == [2, 2] and "ZeroDivisionError" in said[0]
    assert list(folder.shelf(tmp_path / "run").whole()) == [2]


@pytest.mark.parametrize(
    ("victim", "how"),
    [
        (1, signal.SIGKILL),
        pytest.param(0, signal.SIGKILL, marks=pytest.mark.slow),
        # A host that loses power closes no connection, and is missed only by its heartbeat.
        pytest.param(1, signal.SIGSTOP, marks=pytest.mark.slow),
        pytest.param(0, signal.SIGSTOP, marks=pytest.mark.slow),
    ],
)
def test_a_dead_peer_ends_the_rest(start, tmp_path, victim, how):
    running = start("count", tmp_path / "run", "steps=5000", "pause=0.1")
    wait_for(tmp_path / "underway")
    running[victim].send_signal(how)
    [status], _ = endings([running[1 - victim]], timeout=2 * hosts.HEARTBEAT_SECONDS)
    assert status not in (0, 2)  # so that a launcher restarts it


def test_damage_that_one_host_reads_sends_all_to_the_checkpoint_before(train, tmp_path):
    train("count", run := tmp_path / "run")
    before = toys.timeless(jaxrl.open_run(run))
    [shard, *_] = (run / "checkpoints/6/arrays/ocdbt.process_1/d").iterdir()
    shard.write_bytes(shard.read_bytes()[:-9])
    said = train("count", run)
    assert shard.name in said and "Resuming at step 4" in said
    assert toys.timeless(jaxrl.open_run(run)) == before and shard.exists()


def test_hosts_that_disagree_on_the_batch_are_stopped(start, tmp_path):
    statuses, said = endings(start("unseeded", tmp_path / "run"))
    assert statuses == [2, 2] and "Hosts 0 and 1 disagree on the batch" in said[0]


@pytest.mark.slow
def test_hosts_with_a_disk_each_are_refused(start, tmp_path):
    statuses, said = endings(start("count", lambda index: tmp_path / f"disk_{index}"))
    assert statuses == [2, 2] and "Host 1 does not see the run" in said[0]


def test_a_second_writer_is_refused_but_a_killed_one_is_not_in_the_way(start, train, tmp_path):
    [first] = start("count", run := tmp_path / "run", "steps=5000", "pause=0.5", hosts=1)
    wait_for(tmp_path / "underway")
    statuses, said = endings(start("count", run, hosts=1))
    assert statuses == [2] and "Another process is training" in said[0]
    first.kill()
    first.wait()
    train("count", run, "steps=300", "checkpoint_every=0", hosts=1)


def test_a_disk_that_really_fills_is_named_and_leaves_the_checkpoints_whole(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("It needs a mount namespace.")
    script = """
        mount -t tmpfs -o size=400k tmpfs "$1/disk"
        "$2" -m jaxrl train "$3" --workdir "$1/disk/run" --config.steps=200 \
            --config.keep_checkpoints=200
        echo "status $?"
        cp -r "$1/disk/run" "$1/run"
    """
    (tmp_path / "disk").mkdir()
    config = f"{Path(__file__).with_name('pod_configs.py')}:count"
    variables = [f"SCRATCH={tmp_path}", f"PYTHONPATH={Path(__file__).parents[1]}"]
    command = ["env", *variables, "unshare", "-rm", "sh", "-c", script, "sh"]
    done = subprocess.run(
        [*command, tmp_path, sys.executable, config], capture_output=True, text=True, timeout=120
    )
    assert "status 2" in done.stdout and "Traceback" not in done.stderr
    assert "disk is full" in done.stderr or "No space left" in done.stderr
    run = jaxrl.open_run(tmp_path / "run")
    steps = list(folder.shelf(run.path).whole())
    assert len(steps) > 2
    assert [run.evaluate(step=step)["eval/x"] for step in steps] == steps


def test_a_short_campaign_of_kills_changes_nothing():
    script = Path(__file__).parents[2] / "benchmarks/faults.py"
    command = [sys.executable, script, "--kills=4", "--scenarios", "language", "control"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    assert (result["kills"], result["differing"]) == (4, [])
