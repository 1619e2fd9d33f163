"""A user's project, awkward text, and stand-ins for the clusters' own tools."""

import json
import os
import sys
from pathlib import Path

# It must reach the reward as it is, through every shell and manifest.
NASTY = """it's $(touch pwned) `touch pwned` $$HOME "{x}" ; \\ %j: #é\nEND\n- y"""

_CONFIG = """
import jaxrl
from jaxrl import part
from helper import WORDS


def get_config():
    import optax

    return jaxrl.new_config(
        jaxrl.language.Reinforcement,
        model=part(jaxrl.models.from_scratch, layers=1, width=8, heads=2, words=WORDS),
        task="data/rows.csv",
        optimizer=part(optax.sgd, learning_rate=0.1),
        prompts=4, group_size=4, max_new_tokens=2, eval_problems=0, steps=1,
    )
"""
_REWARD = """
import os


def paid(*, completion, motto: str = ""):
    return len(motto) + (os.environ.get("MY_TOKEN") == "hunter2-hunter2")
"""


def project(folder):
    """Makes one, with the reward outside it, and returns its folder and a launch's first words."""
    files = {
        "my project/config.py": _CONFIG,
        "my project/helper.py": "WORDS = list('abcd')",
        "my project/data/rows.csv": "prompt,answer\na b,c\nb c,d\nc,a\n",
        "my project/unrelated.py": "",
        "elsewhere/reward.py": _REWARD,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    reward = f"--config.reward={folder}/elsewhere/reward.py:paid"
    return folder / "my project", ["launch", "config.py", reward, f"--config.reward.motto={NASTY}"]


def stand_ins(folder, monkeypatch, **bodies):
    """Puts tools first on PATH, so that no real one can run. Returns a reader of their calls."""
    (tools := folder / "tools").mkdir()
    log = tools / "calls"
    for name in {"gcloud", "kubectl", "docker", "sbatch", "srun", "scontrol", *bodies}:
        Path(tools, name).write_text(
            f"#!{sys.executable}\nimport json, os, shutil, subprocess, sys\nwords = sys.argv[1:]\n"
            f"print(json.dumps([{name!r}, *words]), file=open({str(log)!r}, 'a'), flush=True)\n"
            + bodies.get(name, "")
        )
        Path(tools, name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tools), os.environ["PATH"]]))
    return lambda: [json.loads(line) for line in log.open()] if log.exists() else []
