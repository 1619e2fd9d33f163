"""Times whole GRPO steps of TRL, Tunix and jaxrl in turn, and ends with a JSON line of ratios.

    .venv/bin/python benchmarks/language.py --tunix python3.12

Each peer is installed in an environment of its own, and tried with several settings. We are
compared with the fastest of them for speed, and with the leanest of them for memory, both in one
lean setting of ours. Ratios that end in `tuned` are for a setting that spends memory as they do.
Run it on an idle machine. On 2 cores it takes most of an hour.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import peers
import psutil

HERE = Path(__file__).parent
TRL = ("torch==2.13.0", "trl==1.20.0", "transformers==5.27.1")
TUNIX = ("google-tunix==0.1.8", "jax==0.11.0", "flax==0.12.8", "transformers==5.12.1")
# Keeps freed memory and uses huge pages, which is quicker and costs memory.
TUNED_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**36),
}


class Shape(NamedTuple):
    prompt_tokens: int
    new_tokens: int
    settings: dict[str, dict[int, bool]]  # by peer: micro-batch sizes, and whether malloc is tuned


class Result(NamedTuple):
    seconds: float
    gib: float


SHAPES = {
    "main": Shape(64, 32, {"trl": {4: False, 8: True, 32: True}, "tunix": {8: False, 16: True}}),
    "long": Shape(32, 128, {"trl": {4: False, 8: True}, "tunix": {8: True}}),
}


def measure(
    python: str | Path, trainer: str, shape: Shape, steps: int, *flags: str, tuned: bool = False
) -> Result:
    """The median step, and the peak memory of the trainer together with its workers."""
    sizes = [f"--prompt-tokens={shape.prompt_tokens}", f"--new-tokens={shape.new_tokens}"]
    command = [python, HERE / f"language_{trainer}.py", *sizes, f"--steps={steps}", *flags]
    env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "JAX_PLATFORMS": "cpu"}
    env |= TUNED_MALLOC if tuned else {}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process, workers = psutil.Popen(command, stdout=out, stderr=log, env=env), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                # A child that is only just forked still shows its parent's memory.
                children = [c for c in process.children(True) if c.cmdline() != process.cmdline()]
                workers = max(workers, sum(child.memory_info().rss for child in children))
            time.sleep(0.5)
        out.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{trainer} failed:\n{log.read()[-4000:]}")
        report = json.loads(out.readlines()[-1])
    result = Result(statistics.median(report["steps"]), report["peak_gib"] + workers / 2**30)
    each = ", ".join(f"{seconds:.1f}" for seconds in report["steps"])
    print(
        f"{shape.prompt_tokens}+{shape.new_tokens} tokens, {report['version']} {' '.join(flags)}"
        f"{', tuned malloc' * tuned}: "
        f"{result.seconds:.1f} s a step ({each}; first {report['first_step']:.1f}), "
        f"{result.gib:.2f} GiB",
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one to warm up")
    parser.add_argument("--tunix", metavar="PYTHON", help="add Tunix, which needs Python 3.12")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    args = parser.parse_args()
    pythons, ratios = {"trl": peers.python_with("trl", *TRL)}, {}
    if args.tunix:
        pythons["tunix"] = peers.python_with("tunix", *TUNIX, base=args.tunix)
    for name in args.shapes:
        shape, suffix = SHAPES[name], "" if name == "main" else f"_{name}"
        ours = measure(sys.executable, "jaxrl", shape, args.steps, "--micro-batch=32", "--remat")
        quick = measure(sys.executable, "jaxrl", shape, args.steps, "--micro-batch=32", tuned=True)
        floor = measure(sys.executable, "matmuls", shape, args.steps, "--micro-batch=32")
        ratios[f"time_over_floor{suffix}"] = ours.seconds / floor.seconds
        ratios[f"time_over_floor{suffix}_tuned"] = quick.seconds / floor.seconds
        for peer, python in pythons.items():
            theirs = [
                measure(python, peer, shape, args.steps, f"--micro-batch={size}", tuned=tuned)
                for size, tuned in shape.settings[peer].items()
            ]
            fastest = min(own.seconds for own in theirs)
            ratios[f"{peer}_speed{suffix}"] = fastest / ours.seconds
            ratios[f"{peer}_speed{suffix}_tuned"] = fastest / quick.seconds
            ratios[f"{peer}_memory{suffix}"] = ours.gib / min(own.gib for own in theirs)
    print(json.dumps({name: round(ratio, 3) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
