"""What each backend submits. `tests/pods/test_backends.py` runs it."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import jsonschema
import launching
import pytest
import yaml
from launching import NASTY

from jaxrl.run import files, user_code
from jaxrl.studies import points

GKE = ["--via=gke", "--workdir=gs://bucket/run", "--image=example/jaxrl:1"]
TPU_VM = ["--via=tpu-vm", "--workdir=gs://bucket/run", "--zone=z"]
FLAT, CUBES = (
    {16: ("4x4", 4), 64: ("8x8", 16), 256: ("16x16", 64)},
    {
        8: ("2x2x1", 1),
        32: ("2x2x4", 4),
        128: ("4x4x4", 16),
    },
)
FAMILIES = {
    "v4": (CUBES, "tpu-v4-podslice", "tpu-ubuntu2204-base"),
    "v5p": (CUBES, "tpu-v5p-slice", "v2-alpha-tpuv5"),
    "v5litepod": (FLAT, "tpu-v5-lite-podslice", "v2-alpha-tpuv5-lite"),
    "v6e": (FLAT, "tpu-v6e-slice", "v2-alpha-tpuv6e"),
    "tpu7x": (CUBES, "tpu7x", None),
}


@pytest.fixture
def calls(tmp_path, monkeypatch):
    return launching.stand_ins(tmp_path, monkeypatch)


@pytest.fixture
def launch(cli, calls, tmp_path, monkeypatch):
    folder, words = launching.project(tmp_path)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(user_code, "_loaded", {})
    yield lambda *more: cli(*words, *more)
    sys.modules.pop("helper", None)


def workers(jobset):
    [replicated] = jobset["spec"]["replicatedJobs"]
    return replicated["template"]["spec"]


@pytest.mark.parametrize("family", FAMILIES)
def test_slices_get_their_topology_hosts_and_runtime(launch, calls, family):
    sizes, accelerator, runtime = FAMILIES[family]
    for size, (topology, hosts) in sizes.items():
        job = workers(yaml.safe_load(launch(*GKE, f"--on={family}-{size}", "--dry-run")[1]))
        pod = job["template"]["spec"]
        assert job["parallelism"] == job["completions"] == hosts
        assert list(pod["nodeSelector"].values()) == [accelerator, topology]
        assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": 4}
        status, out, err = launch(*TPU_VM, f"--on={family}-{size}", "--dry-run")
        if runtime:
            assert f"--accelerator-type={family}-{size} --runtime-version={runtime} " in out
        else:
            assert status == 2 and "--via gke" in err
    assert not calls() and not Path("launches").exists()


def strict(schema):
    """As the API server reads it: an unknown field is an error."""
    if isinstance(schema, dict):
        closed = (
            {"additionalProperties": False} if isinstance(schema.get("properties"), dict) else {}
        )
        return closed | {name: strict(value) for name, value in schema.items()}
    return schema


def test_jobsets_follow_the_published_schema(launch):
    crd = Path(os.environ.get("JAXRL_TEST_DATA", "/none"), "jobset/crd.yaml")
    if not crd.exists():
        pytest.skip("JAXRL_TEST_DATA has no jobset/crd.yaml.")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    [version] = yaml.load(crd.read_text(), loader)["spec"]["versions"]
    validator = jsonschema.Draft4Validator(strict(version["schema"]["openAPIV3Schema"]))
    options = [
        "--spot",
        "--secret=HF_TOKEN=hub/token",
        "--namespace=n",
        "--label=a=b",
        "--node-selector=c=d",
        "--service-account=s",
    ]
    for more in (["--on=v5e-1"], ["--on=v6e-256", "--seeds=2", *options]):
        for jobset in yaml.safe_load_all(launch(*GKE, *more, "--dry-run")[1]):
            assert jobset["apiVersion"].endswith(version["name"])
            validator.validate(jobset)
    workers(jobset)["paralelism"] = 1
    assert not validator.is_valid(jobset)


def test_gke_submits_what_the_dry_run_printed(launch, calls):
    words = [*GKE, "--on=v6e-16", "--spot", "--build", "--secret=HF_TOKEN=hub", "--env=RATE=1e3"]
    words += ["--grid=temperature=0.5,1", "--seeds=2", "--config.task=gs://bucket/rows.parquet"]
    printed = launch(*words, "--dry-run")[1]
    status, out, _ = launch(*words)
    [folder] = Path("launches").iterdir()
    assert status == 0 and "kubectl logs" in out and "kubectl delete jobsets" in out
    text = (folder / "jobset.yaml").read_text()
    assert printed.endswith(text) and '"1e3"' in text
    assert [call[:2] for call in calls()] == [
        ["docker", "build"],
        ["docker", "push"],
        ["gcloud", "storage"],
        ["kubectl", "create"],
    ]
    assert all(f"# {' '.join(call)}\n" in printed for call in calls())
    dockerfile = (folder / "Dockerfile").read_text()
    assert '"jax[tpu]==' in dockerfile and '"pyarrow==' in dockerfile and "pytest" not in dockerfile
    jobsets = list(yaml.safe_load_all(text))
    pods = [workers(jobset)["template"]["spec"] for jobset in jobsets]
    assert len({jobset["metadata"]["name"] for jobset in jobsets}) == 4
    assert pods[1]["containers"][0]["args"][1] == "--workdir=gs://bucket/run/temperature=0.5/seed_1"
    assert f"--config.reward.motto={NASTY.replace('$', '$$')}" in pods[0]["containers"][0]["args"]
    secret = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "HF_TOKEN"}}}
    assert secret in pods[0]["containers"][0]["env"]
    assert pods[0]["nodeSelector"]["cloud.google.com/gke-spot"] == "true"


def test_a_dataset_brings_its_extra_or_is_refused_if_it_would_stay_behind(cli, calls, tmp_path):
    words = ["launch", "control/bc", *GKE, "--on=v6e-16", "--dry-run"]
    status, out, _ = cli(*words, "--build", "--config.dataset=gs://bucket/a.hdf5")
    assert status == 0 and "h5py==" in out and "minari" not in out
    status, _, message = cli(*words, "--config.dataset=minari:toy/a-v0")
    assert status == 2 and "Name the dataset's folder" in message


def test_the_bundle_holds_what_the_config_needs_and_no_hidden_file(launch, tmp_path, monkeypatch):
    Path("tables").mkdir()
    for name in ("tables/rates.txt", "tables/.env"):
        Path(name).write_text("")
    for name in ("my project/spaced/inner.py", "library/mine/__init__.py", "library/mine/a.txt"):
        files.write_bytes(tmp_path / name, b"")
    with Path("config.py").open("a") as config:
        config.write("import spaced.inner, mine")
    monkeypatch.syspath_prepend(tmp_path / "library")
    assert launch(*GKE, "--on=v6e-16", "--include=tables")[0] == 0
    with tarfile.open(next(Path("launches").glob("*/*.tar.gz"))) as archive:
        names = archive.getnames()
    own = {name.removeprefix(f"files{tmp_path}/") for name in names if name.startswith("files/")}
    inside = {"config.py", "helper.py", "data/rows.csv", "tables/rates.txt", "spaced/inner.py"}
    assert own == {"elsewhere/reward.py", *(f"my project/{name}" for name in inside)}
    assert {"source/jaxrl/configs/language/tiny.py", "source/mine/a.txt"} <= set(names)
    Path("tables/rates.txt").write_text(f"hf_{'x' * 34}")
    assert "rates.txt seems to hold a token" in launch(*GKE, "--on=v6e-16", "--include=tables")[2]


def test_every_script_passes_shellcheck(launch, tmp_path):
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed.")
    (scripts := tmp_path / "scripts").mkdir()
    secret = f"--secret=MY_TOKEN={Path('helper.py').absolute()}"
    each = {
        "vm": [*TPU_VM, "--on=v5p-32", "--secret=MY_TOKEN=mine"],
        "slurm": ["--via=slurm", "--on=h100-2x8", secret],
        "xm": ["--via=xmanager", "--on=cpu-1x1", secret],
        "local": ["--via=local", "--on=cpu-2x2"],
    }
    for name, words in each.items():
        (scripts / f"dry-{name}.sh").write_text(launch(*words, "--dry-run")[1])
    for words in (each["vm"], each["slurm"], [*GKE, "--on=v6e-16", "--name=gke"]):
        assert launch(*words)[0] == 0
    for number, bundle in enumerate(Path("launches").glob("*/*.tar.gz")):
        with tarfile.open(bundle) as archive:
            for name in {"run.sh", "task.sh"} & set(archive.getnames()):
                (scripts / f"{number}-{name}").write_bytes(archive.extractfile(name).read())
    pod = workers(yaml.safe_load(Path("launches/gke/jobset.yaml").read_text()))["template"]["spec"]
    (scripts / "pod.sh").write_text(pod["containers"][0]["command"][2].replace("$$", "$"))
    found = [*scripts.iterdir(), *Path("launches").glob("*/*.sh")]
    # SC2016 remarks that `$` does not expand within single quotes, which is why NASTY has them.
    command = ["shellcheck", "--shell=bash", "--exclude=SC2016", *found]
    done = subprocess.run(command, capture_output=True, text=True)
    assert len(found) == 12 and done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*GKE, "--on=v6e-100"], "Nearest: v6e-128, v6e-64"),
        ([*GKE, "--on=cpu-2x2"], "not a TPU slice"),
        (["--via=local", "--on=v6e-16"], "cpu-2x2"),
        (["--via=slurm", "--on=v6e-16"], "gpu-NODESxGPUS"),
        ([*GKE, "--on=v6e-16", "--workdir=runs/x"], "gs://bucket/run"),
        ([*GKE, "--on=v6e-16", "--workdir=gs://bucket"], "gs://bucket/folder"),
        ([*GKE[:2], "--on=v6e-16"], "needs --image"),
        ([*TPU_VM[:2], "--on=v6e-16"], "--zone"),
        ([*GKE, "--on=v6e-16", "--name=a;b"], "--name takes"),
        ([*GKE, "--on=v6e-16", "--zone=z"], "--zone means nothing to gke"),
        ([*GKE, "--on=v6e-16", "--config.mesh.fsdp=3"], "does not divide v6e-16"),
        ([*GKE, "--on=v6e-16", "--config.stepz=3"], "Did you mean 'steps'"),
        ([*GKE, "--on=v6e-16", "--config.task=lost.csv"], "lost.csv, which does not exist"),
        ([*GKE, "--on=v6e-16", "--grid=group_size=4,x"], "group_size must be"),
        ([*GKE, "--on=v6e-16", "--env=HF_TOKEN=hunter2"], "--secret"),
        ([*GKE, "--on=v6e-16", f"--secret=HF_TOKEN=hf_{'hunter2' * 5}"], "seems to hold a token"),
        ([*GKE, "--on=v6e-16", "--config.reward.motto=hunter2-hunter2"], "seems to hold a token"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_submitted(launch, calls, monkeypatch, words, message):
    monkeypatch.setenv("MY_TOKEN", "hunter2-hunter2")
    status, _, err = launch(*words)
    assert status == 2 and message in err and "hunter2" not in err and not calls()


def test_a_tool_that_fails_or_is_missing_is_named(launch, tmp_path, monkeypatch):
    (tmp_path / "tools/sbatch").write_text("#!/bin/sh\nexit 3\n")
    assert "status 3: sbatch" in launch("--via=slurm", "--on=gpu-1x1")[2]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "sbatch is not installed" in launch("--via=slurm", "--on=gpu-1x1")[2]
    assert launch("--via=gke", "--on=v6e-256", "--dry-run")[0] == 0


def test_a_grid_keeps_lists_whole_and_gives_each_run_its_own_folder_and_seeds():
    grid = points.parse_grid(["config.agent.torso.widths=[8,8],[8, 8]"])
    assert grid == {"agent.torso.widths": ["[8,8]", "[8, 8]"]}
    found = points.seeded(points.arms("control/ppo", {"seed": "4", "seeds": "3"}, grid), 6)
    assert [point.overrides["seed"] for point in found] == ["4", "7", "4", "7"]
    assert len({point.folder for point in found}) == 4
