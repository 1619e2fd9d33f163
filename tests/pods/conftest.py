import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrl.xm_launch.local import environments

CONFIGS = Path(__file__).with_name("pod_configs.py")


@pytest.fixture
def start(tmp_path):
    """Starts `jaxrl train` on one of `pod_configs`, with a process for each host."""
    with contextlib.ExitStack() as stack:

        def start(scale, workdir, *flags, hosts=2, devices=1, env=None):
            path = {"PYTHONPATH": str(CONFIGS.parents[1]), "SCRATCH": str(tmp_path)}
            running = []
            for index, own in enumerate(environments(hosts, devices)):
                folder = workdir(index) if callable(workdir) else workdir
                command = ["train", f"{CONFIGS}:{scale}", f"--workdir={folder}"]
                process = subprocess.Popen(
                    [sys.executable, "-m", "jaxrl", *command, *(f"--config.{f}" for f in flags)],
                    env=os.environ | path | own | (env or {}),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    text=True,
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                running.append(process)
            return running

        yield start


@pytest.fixture
def train(start):
    """Trains to the end, and returns what the leader said."""

    def train(*arguments, **options):
        running = start(*arguments, **options)
        said = [process.communicate(timeout=300)[1] for process in running]
        assert not any(process.returncode for process in running), "\n".join(said)
        return said[0]

    return train
