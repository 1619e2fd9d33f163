"""Runs what each backend submits, with stand-ins that start real processes."""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import bucket
import launching
import pytest
import yaml
from launching import NASTY

import jaxrl
from jaxrl.xm_launch.local import environments

TOKEN, CPU = "hunter2-hunter2", "--env=JAX_PLATFORMS=cpu"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    folder, words = launching.project(tmp_path / "home")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    (tmp_path / "token").write_text(f"{TOKEN}\n")

    def launch(*more, status=0):
        command = [sys.executable, "-m", "jaxrl", *words, *more]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return launch


def check_run(path, tmp_path, hosts):
    run = jaxrl.open_run(path)
    assert run.config["reward"][0]["motto"] == NASTY
    assert run.config["task"]["path"] == str(tmp_path / "home/my project/data/rows.csv")
    assert run.metrics[-1]["train/reward"] == len(NASTY) + 1  # the secret arrived
    assert run.manifest["hardware"]["hosts"] == hosts
    written = [
        file for file in [*path.rglob("*"), *tmp_path.rglob("launches/*/*")] if file.is_file()
    ]
    assert not any(TOKEN.encode() in file.read_bytes() for file in written if file.suffix != ".py")
    assert not list(tmp_path.rglob("pwned"))


def test_local_runs_a_sweep_past_a_run_that_fails(launch, tmp_path):
    words = ["--via=local", "--on=cpu-2x1", f"--secret=MY_TOKEN={tmp_path}/token"]
    said = launch(*words, "--grid=max_prompt_tokens=1,8", status=2)
    assert said.count("past config.max_prompt_tokens=1") == 1
    check_run(Path("runs/config/max_prompt_tokens=8"), tmp_path, hosts=2)


def test_xmanager_runs_a_work_unit_for_each_point(launch, tmp_path):
    pytest.importorskip("xmanager")
    words = ["--via=xmanager", "--on=cpu-1x1", f"--secret=MY_TOKEN={tmp_path}/token"]
    said = launch(*words, "--grid=max_prompt_tokens=1,8", status=1)
    assert "max_prompt_tokens=1 failed" in said
    check_run(Path("runs/config/max_prompt_tokens=8"), tmp_path, hosts=1)
    with sqlite3.connect(tmp_path / "home/.xmanager/experiments.sqlite3") as database:
        assert database.execute("select count(*) from work_unit").fetchone() == (2,)


def test_a_slurm_script_trains_on_every_node(launch, tmp_path, monkeypatch):
    port = int(environments(1, 1)[0]["JAXRL_COORDINATOR"].partition(":")[2]) % 10000
    calls = launching.stand_ins(
        tmp_path,
        monkeypatch,
        sbatch=f"os.environ.update(SLURM_JOB_ID='{port}', SLURM_JOB_NODELIST='n[1-2]')\n"
        "sys.exit(subprocess.call(['bash', words[-1]]))",
        scontrol="print('127.0.0.1\\n127.0.0.2')",
        srun="ID = 'SLURM_PROCID'\n"
        "each = [subprocess.Popen(words[1:], env=os.environ | {ID: i}) for i in '01']"
        "\nsys.exit(max(process.wait() for process in each))",
    )
    said = launch(
        "--via=slurm", "--on=a100-2x1", f"--secret=MY_TOKEN={tmp_path}/token", "--extra=-pbig", CPU
    )
    assert "squeue" in said and "scancel" in said
    assert calls()[0][:2] == ["sbatch", "-pbig"] and len(calls()) == 3  # and no requeue
    script = next(Path("launches").glob("*/*.sh")).read_text()
    assert "--nodes=2\n" in script
    assert "--gpus-per-node=a100:1\n" in script
    check_run(Path("runs/config"), tmp_path, hosts=2)


def leave_home(tmp_path, monkeypatch):
    """From here on, only what was submitted exists."""
    monkeypatch.chdir(tmp_path)
    [submitted] = (tmp_path / "home/my project/launches").iterdir()
    (tmp_path / "launches").mkdir()
    submitted = submitted.rename(tmp_path / "launches/job")
    shutil.rmtree(tmp_path / "home")
    return submitted


def test_a_jobsets_containers_train_from_the_bundle_alone(launch, tmp_path, monkeypatch):
    calls = launching.stand_ins(tmp_path, monkeypatch)
    launch(
        "--via=gke",
        "--on=v6e-8",
        "--workdir=gs://bucket/run",
        "--image=i",
        CPU,
        "--secret=MY_TOKEN=s",
    )
    submitted = leave_home(tmp_path, monkeypatch)
    [job] = yaml.safe_load((submitted / "jobset.yaml").read_text())["spec"]["replicatedJobs"]
    [container] = job["template"]["spec"]["template"]["spec"]["containers"]
    command = [word.replace("$$", "$") for word in container["command"] + container["args"]]
    with bucket.serving() as store:
        *_, local, remote = calls()[0]
        store.objects[remote.removeprefix("gs://bucket/")] = (submitted / local).read_bytes(), 1
        env = os.environ | store.env | {v["name"]: v.get("value", TOKEN) for v in container["env"]}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
        env["JAXRL_COORDINATOR"] = environments(1, 1)[0]["JAXRL_COORDINATOR"]  # for cluster DNS
        pods = [subprocess.Popen(command, env=env | {"JAXRL_PROCESS": index}) for index in "01"]
        try:
            assert [pod.wait(300) for pod in pods] == [0, 0]
        finally:
            for pod in pods:
                pod.kill()
        check_run(bucket.download(store, "run", tmp_path / "copy"), tmp_path, hosts=2)


@pytest.mark.slow
def test_a_tpu_vms_startup_script_trains_from_the_bundle_alone(launch, tmp_path, monkeypatch):
    gcloud = f"""if True:
        if words[0] == "secrets":
            print({TOKEN!r})
        elif words[0] == "storage":
            stored = {str(tmp_path / "object")!r}
            shutil.copy(*(stored if w[:3] == "gs:" else w for w in words[2:4]))
    """
    calls = launching.stand_ins(tmp_path, monkeypatch, gcloud=gcloud, python3="")
    said = launch(
        *("--via=tpu-vm", "--on=v6e-8", "--workdir=gs://bucket/run", "--zone=z", "--name=job"),
        *("--spot", "--secret=MY_TOKEN=s", "--restarts=0", CPU),
    )
    assert calls()[1][:6] == ["gcloud", "compute", "tpus", "queued-resources", "create", "job"]
    assert "--spot" in calls()[1] and "queued-resources delete job --zone=z" in said
    submitted, home = leave_home(tmp_path, monkeypatch), tmp_path / "worker"
    # In place of installing anything, the worker's Python is this one.
    for name, body in {
        "tools/bin/uv": "true",
        "venv/bin/python": f'exec {sys.executable} "$@"',
    }.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(f"#!/bin/sh\n{body}\n")
        (home / name).chmod(0o755)
    with bucket.serving() as store:
        env = os.environ | store.env | {"JAXRL_WORKER": str(home)}
        subprocess.run([submitted / "job.sh"], env=env, timeout=300)
        log = (home / "log").read_text()
        assert "ended with status 0" in log, log
        assert calls()[-1][3:6] == ["queued-resources", "delete", "job"]
        assert TOKEN not in log and "jax[tpu]==" in (home / "job/requirements.txt").read_text()
        check_run(bucket.download(store, "run", tmp_path / "copy"), tmp_path, hosts=1)
