import subprocess
import sys

import pytest

import jaxrl

wandb = pytest.importorskip("wandb")


def test_offline_logging_holds_every_line_and_resumes_as_one_run(tmp_path, monkeypatch):
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for steps in (256, 512):
        words = ["control/ppo:smoke", f"--workdir={tmp_path}/run", "--config.wandb=trial"]
        words += [f"--config.steps={steps}", "--config.log_every=128"]
        subprocess.run([sys.executable, "-m", "jaxrl", "train", *words], check=True)
    logs = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len(logs) == 2 and logs[0].name == logs[1].name
    stored = b"".join(log.read_bytes() for log in logs)
    for line in jaxrl.open_run(tmp_path / "run").metrics[1:]:
        assert repr(line["train/value_loss"]).encode() in stored
