"""Run folders on `gs://`, against a stand-in store. Its clients run in other processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import bucket
import pytest
import toys

import jaxrl


@pytest.fixture
def store():
    with bucket.serving() as server:
        yield server


def python(store, code, **options):
    env = os.environ | store.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.Popen([sys.executable, "-c", code], env=env, text=True, **options)


def test_two_hosts_train_fall_back_and_resume_in_a_bucket(train, store, tmp_path):
    store.objects["run/"] = b"", 1  # as the console's "Create folder" leaves
    train("count", "gs://bucket/run", "steps=4", env=store.env)
    store.objects["run/checkpoints/2/"] = b"", 1
    name = next(name for name in store.objects if name.startswith("run/checkpoints/4/arrays/d/"))
    store.objects[name] = store.objects[name][0][:-1], 10**6
    said = train(
        "count", "gs://bucket/run", "steps=5", "checkpoint_every=1", hosts=1, env=store.env
    )
    assert "gs://bucket/run/checkpoints/4 is damaged" in said and name in store.objects
    assert "run/.lock" not in store.objects
    assert not any(name.startswith("run/checkpoints/2/") for name in store.objects)
    copy = jaxrl.open_run(bucket.download(store, "run", tmp_path / "copy"))
    assert [line["step"] for line in copy.metrics] == list(range(6))
    assert [line["n"] for line in copy.samples] == [1, 2, 3, 4, 5]
    assert copy.evaluate() == {"step": 5, "eval/x": 5} and list(copy.path.glob("tensorboard/*"))


def test_data_stages_code_and_exports_work_from_a_bucket(store, tmp_path):
    store.objects["rows.jsonl"] = (
        b'{"prompt": "a b", "answer": "c"}\n{"prompt": "b", "answer": "d"}',
        1,
    )
    code = """if True:
        import sys, jaxrl, optax, toys
        stage = jaxrl.new_config(
            jaxrl.language.Supervised, model=jaxrl.part(toys.model), task="gs://bucket/rows.jsonl",
            optimizer=jaxrl.part(optax.sgd, learning_rate=0.1), steps=1, prompts=2, eval_problems=0,
            max_new_tokens=6,
        )
        config = toys.config(model=stage, dump_every=1, reward=lambda completion: len(completion))
        for steps in (2, 3):
            config.steps = steps
            jaxrl.train(config, sys.argv[1])
        jaxrl.open_run(sys.argv[1]).export(sys.argv[1] + "-model")
        jaxrl.models.load_pretrained(sys.argv[1] + "-model").logits([1, 2])
    """
    for workdir in ("gs://bucket/run", tmp_path / "run"):
        assert python(store, code.replace("sys.argv[1]", repr(str(workdir)))).wait(300) == 0
    copy = jaxrl.open_run(bucket.download(store, "run", tmp_path / "copy"))
    assert toys.timeless(copy) == toys.timeless(jaxrl.open_run(tmp_path / "run"))
    assert (copy.path / "batches/3.npz").exists()
    exported = (tmp_path / "run-model/model.safetensors").read_bytes()
    assert store.objects["run-model/model.safetensors"][0] == exported


HOLD = """if True:
    import sys
    from jaxrl.run import files, locks
    locks.RENEWAL_SECONDS = 0.3
    with locks.hold(files.locate("gs://bucket/run")) as still_ours:
        print("held", flush=True)
        sys.stdin.readline()
        still_ours()
"""


def test_a_live_lease_refuses_a_dead_one_runs_out_and_a_late_writer_is_fenced_off(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with python(store, HOLD, **pipes) as first:
        assert first.stdout.readline() == "held\n"
        assert "Another process is training" in python(store, HOLD, **pipes).communicate("\n")[1]
        first.send_signal(signal.SIGSTOP)  # as good as dead, until it wakes
        try:
            with python(store, HOLD, **pipes) as second:
                assert second.stdout.readline() == "held\n"
                first.send_signal(signal.SIGCONT)
                assert "has taken over" in first.communicate("\n")[1]
                time.sleep(0.5)
                second.communicate("\n")
        finally:
            first.kill()
    assert second.returncode == 0 and not store.objects


def test_a_bucket_that_does_not_exist_is_named(start, store):
    [process] = start("count", "gs://nowhere/run", hosts=1, env=store.env)
    said = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "gs://nowhere/run" in said and "Traceback" not in said
