"""The commands as a user types them."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
import toys

import jaxrl
from jaxrl.cli import summary

JAXRL = [sys.executable, "-m", "jaxrl"]
SMOKE = "language/tiny:smoke"


def test_training_ends_with_results_and_commands_that_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("train", SMOKE)
    assert status == 0
    assert all(word in err for word in ("reward", "tokens/s", "left"))
    assert all(word in out for word in ("success", "answer right", "stopped cleanly"))
    assert out.count("  before:") == out.count("  after:") == 2
    run = jaxrl.open_run("runs/tiny-smoke")
    assert (run.path / "curves.png").read_bytes().startswith(b"\x89PNG")
    for command in out.partition("Next:\n")[2].splitlines():
        assert cli(*shlex.split(command)[1:])[0] == 0, command
    again = json.loads(cli("eval", run.path, "--json")[1])
    assert {"eval/pass@1", "eval/pass@8"} < set(again)
    assert again.items() <= run.metrics[-1].items()
    status, _, err = cli("export", run.path, "runs/tiny-smoke-model")
    assert (status, "already exists" in err) == (2, True)
    other = jaxrl.open_run("runs/tiny-smoke-seed1")
    weights = [(r.path / "stages/model/model.safetensors").stat().st_mtime_ns for r in (run, other)]
    assert weights[0] == weights[1]  # two seeds share one pretraining
    assert run.samples != other.samples


def test_ctrl_c_saves_and_a_new_process_resumes_bit_for_bit(tmp_path):
    command = [*JAXRL, "train", SMOKE, "--workdir", tmp_path / "cut"]
    process = subprocess.Popen([*command, "--config.steps=1e6"], stderr=subprocess.PIPE, text=True)
    try:
        log = tmp_path / "cut" / "metrics.jsonl"
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 130, err
    assert "The same command resumes" in err
    assert "Traceback" not in err
    resumed, config = jaxrl.open_run(tmp_path / "cut"), jaxrl.load_config(SMOKE)
    config.steps = resumed.metrics[-1]["step"] + 3
    subprocess.run([*command, f"--config.steps={config.steps}"], check=True)
    whole = jaxrl.train(config, tmp_path / "whole")
    assert toys.saved_arrays(resumed) == toys.saved_arrays(whole)
    assert (toys.timeless(resumed), resumed.samples) == (toys.timeless(whole), whole.samples)


def test_a_run_keeps_the_users_reward_and_reads_without_importing_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (own := tmp_path / "own").mkdir()
    (own / "reward_scale.py").write_text("SCALE = 3\n")
    (own / "my.py").write_text(
        "from reward_scale import SCALE\n"
        "def fn(*, prompt, completion, level, **columns):\n"
        "    return SCALE * int(level)\n"
    )
    (data := tmp_path / "data.csv").write_text("Prompt;Level\nto a1;2\nto b1;2\nto c1;2\n")
    flags = [f"--config.reward={own}/my.py:fn,length", f"--config.task={data}"]
    assert cli("train", SMOKE, "--workdir", tmp_path / "run", *flags)[0] == 0
    shutil.rmtree(own)
    script = "import jaxrl, sys; run = jaxrl.open_run(sys.argv[1]); run.config; run.samples; "
    script += (
        "print(run.metrics[-1]['train/reward/fn'], {'jax', 'reward_scale'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "run"]) == b"6.0 set()\n"
    )
    assert json.loads(cli("eval", tmp_path / "run", "--json")[1])["eval/reward/fn"] == 6


def test_a_run_does_not_resume_on_other_data(tmp_path):
    (data := tmp_path / "data.csv").write_text("prompt\na\nb\n")
    jaxrl.train(toys.config(task=str(data), steps=1), tmp_path / "run")
    data.write_text("prompt\na\nc\n")
    with pytest.raises(jaxrl.UserError, match="task's data changed"):
        jaxrl.train(toys.config(task=str(data), steps=2), tmp_path / "run")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("train grpo", "Did you mean 'language/grpo'?"),
        ("train language/grpo --group-size 3", "write --config.group_size=VALUE"),
        ("train language/grpo config.steps=3", "write --config.steps=VALUE"),
        ("list --all", "does not take --all. See `jaxrl list --help`"),
        ("eval sweep", "sweep/arm/seed_0."),
    ],
)
def test_a_usual_slip_is_told_the_way(cli, tmp_path, monkeypatch, words, advice):
    monkeypatch.chdir(tmp_path)
    (run := tmp_path / "sweep/arm/seed_0").mkdir(parents=True)
    (run / "manifest.json").touch()
    status, _, errors = cli(*words.split())
    assert status == 2
    assert advice in errors


def test_listing_configs_imports_no_jax():
    script = (
        "import sys; from jaxrl.cli.main import main; main(['list']); print('jax' in sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "language/grpo" in out
    assert out.endswith("False\n")


def test_model_text_cannot_steer_the_terminal():
    assert summary._line("a\x1b[2J\nb") == r"a\x1b[2J\nb"
