"""Time and memory at ten times the usual completion length, group size, seeds and replay.

Each run is a process of its own. The last line is JSON: ratios of the larger to the smaller.
"""

import json
import statistics
import subprocess
import sys
import tempfile

import jaxrl
from jaxrl.tasks import maps

# Among so many words, an untrained model seldom draws the stop token, so replies fill their room.
_WORDS = json.dumps([*maps.words(), *(f"w{index}" for index in range(2000))])
_LANGUAGE = ["language/tiny", "model=from_scratch", f"model.words={_WORDS}"]
_LANGUAGE += ["steps=5", "eval_problems=0", "penalty.beta=0.01"]
_CONTROL = ["steps=40960", "log_every=8192", "eval_episodes=0"]
CASES = {
    "max_new_tokens": (24, _LANGUAGE),
    "group_size": (8, _LANGUAGE),
    "seeds": (4, ["control/ppo", *_CONTROL]),
    "replay.capacity": (50_000, ["control/dqn", *_CONTROL]),
}


def measure(config: str, *overrides: str) -> tuple[float, float]:
    """The median seconds between the last three lines of the log, and the most GiB at any."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jaxrl", "train", config, f"--workdir={folder}"]
        flags = [f"--config.{override}" for override in overrides]
        subprocess.run([*command, *flags], check=True, capture_output=True)
        lines = jaxrl.open_run(folder).metrics
    seconds = statistics.median(line["time/step"] for line in lines[-3:])
    return seconds, max(line["system/host_gib"] for line in lines)


def main() -> None:
    ratios = {}
    for key, (usual, words) in CASES.items():
        small, large = (measure(*words, f"{key}={size}") for size in (usual, 10 * usual))
        print(f"{key}: {small[0]:.2f} to {large[0]:.2f} s, {small[1]:.2f} to {large[1]:.2f} GiB")
        ratios |= {f"{key}_time": large[0] / small[0], f"{key}_memory": large[1] / small[1]}
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
