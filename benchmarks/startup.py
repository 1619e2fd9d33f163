"""Seconds until a command answers, or a repeated one has logged its first step.

Each is a process of its own, timed after one to fill the caches. The last line is JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JAXRL = [sys.executable, "-m", "jaxrl"]
CONFIGS = ("language/tiny", "control/ppo", "control/dqn", "control/sac", "control/td3")


def to_answer(word: str) -> float:
    start = time.perf_counter()
    subprocess.run([*JAXRL, word], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def to_first_step(config: str) -> float:
    """It includes the evaluation before training. Control logs after each rollout or so."""
    flags = ["--config.log_every=1"] * config.startswith("control/")
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "metrics.jsonl"), time.perf_counter()
        command = [*JAXRL, "train", config, f"--workdir={folder}", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            while not (log.exists() and '"time/step"' in log.read_text()):
                if run.poll() is not None:
                    sys.exit(f"`jaxrl train {config}` failed.")
                time.sleep(0.05)
            seconds = time.perf_counter() - start
            run.terminate()
    return seconds


def main() -> None:
    cases = dict.fromkeys(("--help", "list"), to_answer) | dict.fromkeys(CONFIGS, to_first_step)
    found = {}
    for name, timed in cases.items():
        cold, found[name] = timed(name), round(timed(name), 2)
        print(f"{name}: {found[name]} s, after {cold:.1f} s the first time", flush=True)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
