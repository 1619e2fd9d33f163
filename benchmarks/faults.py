"""Kills runs at random moments, resumes them, and compares each with an uninterrupted one.

    python benchmarks/faults.py --kills 50

A third of the kills fall anywhere from the start of the process on, a third during training, and a
third just after a save has begun. With several processes one is killed, and the rest must end by
themselves. The last line is JSON, and the status is 1 if any run differs.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxrl
from jaxrl.run import files
from jaxrl.run import folder as layout
from jaxrl.xm_launch.local import environments

_LANGUAGE = "language/tiny:smoke steps=60 checkpoint_every=4 eval_every=10 model.steps=30"
_LANGUAGE += " model.checkpoint_every=10"
_CONTROL = "control/dqn:smoke steps=8000 checkpoint_every=500 eval_every=1000 log_every=100 seeds=2"
# Each scenario's processes, and its config with overrides.
SCENARIOS = {
    "language": (1, _LANGUAGE),
    "control": (1, _CONTROL),
    "language_2": (2, _LANGUAGE),
    "control_2": (2, _CONTROL),
}
_MOMENTS = ("save", "training", "anywhere")
_PATIENCE = 600


@contextlib.contextmanager
def started(scenario: str, folder: Path):
    count, words = SCENARIOS[scenario]
    config, *overrides = words.split()
    command = [sys.executable, "-m", "jaxrl", "train", config, f"--workdir={folder}"]
    command += [f"--config.{override}" for override in overrides]
    # A cache of its own makes each run train its first stage too. Compiled programs are shared.
    caches = {
        "JAXRL_CACHE": f"{folder}.cache",
        "JAX_COMPILATION_CACHE_DIR": str(folder.parent / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    with open(f"{folder}.log", "ab") as log:
        running = [
            subprocess.Popen(command, env=os.environ | caches | own, stdout=log, stderr=log)
            for own in environments(count, 1)
        ]
        try:
            yield running
        finally:
            for process in running:
                process.kill()
                process.wait()


def finish(scenario: str, folder: Path) -> None:
    with started(scenario, folder) as running:
        if any(process.wait(_PATIENCE) for process in running):
            sys.exit(f"{scenario} failed:\n{Path(f'{folder}.log').read_text()[-3000:]}")


def is_saving(folder: Path) -> bool:
    places = [folder, *folder.glob("seed_*"), *folder.glob("stages/*")]
    places += Path(f"{folder}.cache").glob("stages/*")
    return any(any(place.glob("checkpoints/*.unfinished")) for place in places)


def kill(scenario: str, folder: Path, moment: str, rng: random.Random) -> float | None:
    """Returns how long the other processes outlived the victim, or None if the run ended first."""
    was_saving, log = is_saving(folder), Path(f"{folder}.log")
    logged = log.stat().st_size if log.exists() else 0
    with started(scenario, folder) as running:

        def wait_until(condition) -> None:
            deadline = time.monotonic() + _PATIENCE
            while not condition() and all(process.poll() is None for process in running):
                assert time.monotonic() < deadline, f"{scenario} hangs; see {log}"
                time.sleep(0.002)

        if moment == "save":
            wait_until(lambda: not (was_saving and is_saving(folder)))
            for _ in range(rng.randrange(2)):
                wait_until(lambda: is_saving(folder))
                wait_until(lambda: not is_saving(folder))
            wait_until(lambda: is_saving(folder))
        elif moment == "training":
            wait_until(lambda: b" left" in log.read_bytes()[logged:])  # the progress line
        end = time.monotonic() + rng.uniform(
            0, {"save": 0.06, "training": 4, "anywhere": 12}[moment]
        )
        wait_until(lambda: time.monotonic() > end)
        if any(process.poll() is not None for process in running):
            if any(process.wait(_PATIENCE) for process in running):
                sys.exit(f"{scenario} failed by itself:\n{log.read_text()[-3000:]}")
            return None
        rng.choice(running).kill()
        start = time.monotonic()
        for process in running:
            # Before they have met, there is no peer to miss: a scheduler ends such a job.
            with contextlib.suppress(subprocess.TimeoutExpired):
                met = b" left" in log.read_bytes()[logged:]
                process.wait(_PATIENCE if met else 0)
        return time.monotonic() - start


def outcome(folder: Path) -> list:
    """Every logged line, and the checksum of every array and record of the last checkpoint."""
    run, found = jaxrl.open_run(folder), []
    for own in (run, *run.seeds.values()):
        for line in own.metrics:
            found.append({k: v for k, v in line.items() if not k.startswith(("time/", "system/"))})
        *_, last = layout.shelf(own.path).whole().values()
        commit = files.read_json(last / "commit.json")
        found += [*own.samples, commit.get("arrays"), commit.get("records")]
    return found


def campaign(kills: int, seed: int, scenarios: list[str], root: Path) -> dict:
    rng, tally, outlived, differing = random.Random(seed), collections.Counter(), [0.0], []
    for place, scenario in enumerate(scenarios):
        finish(scenario, reference := root / scenario)
        left = len(range(place, kills, len(scenarios)))
        while left:
            folder, seconds = root / f"{scenario}-{tally['runs']}", 0.0
            while left and seconds is not None:
                moment = _MOMENTS[tally["kills"] % len(_MOMENTS)]
                if (seconds := kill(scenario, folder, moment, rng)) is not None:
                    left, saving = left - 1, is_saving(folder)
                    tally.update(kills=1, kills_in_a_save=saving)
                    outlived.append(seconds)
                    print(f"{folder.name}: killed ({moment}{', in a save' * saving})", flush=True)
            finish(scenario, folder)
            tally.update(runs=1)
            differing += [folder.name] * (outcome(folder) != outcome(reference))
    return {**tally, "longest_outlived_seconds": round(max(outlived), 1), "differing": differing}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (root := (args.keep or Path(scratch, "runs")).absolute()).mkdir(parents=True)
        result = campaign(args.kills, args.seed, args.scenarios, root)
    print(json.dumps(result))
    return int(bool(result["differing"]))


if __name__ == "__main__":
    sys.exit(main())
