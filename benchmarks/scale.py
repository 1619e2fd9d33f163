"""Time and memory against the rows of a prompt file, and memory over long runs.

Each run is a process of its own. The last line is JSON: ratios of the larger to the smaller.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxrl

_MODEL = ["model=from_scratch", "model.width=16", "model.heads=2", "max_prompt_tokens=128"]
_LONG = {
    "language": ["language/tiny:smoke", "steps=3000", "checkpoint_every=50", "eval_every=100"],
    "control": ["control/ppo", "steps=1e7", "checkpoint_every=1e5", "log_every=1024"],
}


def train(folder: Path, config: str, *overrides: str) -> tuple[float, list[float]]:
    """The seconds that it took, and its memory in GiB at each logged step."""
    start, flags = time.perf_counter(), [f"--config.{override}" for override in overrides]
    command = [sys.executable, "-m", "jaxrl", "train", config, f"--workdir={folder}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    return seconds, [line["system/host_gib"] for line in jaxrl.open_run(folder).metrics]


def with_rows(folder: Path, count: int) -> tuple[float, float]:
    rng, file = random.Random(0), folder / f"{count}.jsonl"
    with file.open("w") as rows:
        for _ in range(count):
            a, b = rng.randrange(10**5, 10**6), rng.randrange(10**5, 10**6)
            print(json.dumps({"prompt": f"What is {a} + {b}?", "answer": a + b}), file=rows)
    run = Path(tempfile.mkdtemp(dir=folder))
    seconds, held = train(run, "language/tiny:smoke", f"task={file}", *_MODEL)
    print(f"{count} rows: {seconds:.0f} s, {held[-1]:.2f} GiB")
    return seconds, held[-1]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The first fills the compilation cache, and the second is the cost of no rows to speak of.
        _, base, half, whole = (with_rows(Path(scratch), n) for n in (100, 100, 500_000, 10**6))
        ratios = {
            f"{name}_of_twice_the_rows": (whole[index] - base[index]) / (half[index] - base[index])
            for index, name in enumerate(("time", "memory"))
        }
        for name, words in _LONG.items():
            held = train(Path(scratch, name), *words)[1]
            print(f"{name}: {[round(held[len(held) * n // 4 - 1], 3) for n in (1, 2, 3, 4)]} GiB")
            ratios[f"{name}_memory_end_over_middle"] = held[-1] / held[len(held) // 2]
    print(json.dumps({name: round(ratio, 3) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
