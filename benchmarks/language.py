"""Times whole GRPO steps of TRL, Tunix and jaxrl in turn, and ends with a JSON line of ratios.

    .venv/bin/python benchmarks/language.py --tunix python3.12

Each peer is installed in an environment of its own, and tried with several settings. We are
compared with the fastest of them for speed, and with the leanest of them for memory, both in one
lean setting of ours. The `tuned` ratios are for a setting that spends memory as they do.
Run it on an idle machine. On 2 cores it takes 45 minutes, over which a shared machine's speed
drifts. `--rounds` is steadier.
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
    micro_batch: int  # ours: about a thousand tokens
    settings: dict[str, dict[int, bool]]  # by peer: micro-batch sizes, and whether malloc is tuned


class Result(NamedTuple):
    seconds: float
    gib: float


# Each peer's fastest setting comes last.
SHAPES = {
    "main": Shape(
        64, 32, 32, {"trl": {4: False, 8: True, 32: True}, "tunix": {8: False, 16: True}}
    ),
    "long": Shape(32, 128, 8, {"trl": {4: False, 8: True}, "tunix": {8: True}}),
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


def compare(shape: Shape, pythons: dict[str, Path], steps: int, *, brief: bool) -> dict[str, float]:
    micro_batch = f"--micro-batch={shape.micro_batch}"
    ours = measure(sys.executable, "jaxrl", shape, steps, micro_batch, "--remat")
    quick = measure(sys.executable, "jaxrl", shape, steps, micro_batch, tuned=True)
    ratios = {}
    if not brief:
        floor = measure(sys.executable, "matmuls", shape, steps, micro_batch)
        ratios["time_over_floor"] = ours.seconds / floor.seconds
        ratios["tuned_time_over_floor"] = quick.seconds / floor.seconds
    for peer, python in pythons.items():
        theirs = [
            measure(python, peer, shape, steps, f"--micro-batch={size}", tuned=tuned)
            for size, tuned in list(shape.settings[peer].items())[-1 if brief else 0 :]
        ]
        fastest = min(own.seconds for own in theirs)
        ratios[f"{peer}_speed"] = fastest / ours.seconds
        ratios[f"tuned_{peer}_speed"] = fastest / quick.seconds
        if not brief:
            ratios[f"{peer}_memory"] = ours.gib / min(own.gib for own in theirs)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=2, help="timed steps, after one to warm up")
    parser.add_argument("--tunix", metavar="PYTHON", help="add Tunix, which needs Python 3.12")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument(
        "--rounds", type=int, help="take turns with the peers' fastest settings, and give medians"
    )
    args = parser.parse_args()
    pythons, ratios = {"trl": peers.python_with("trl", *TRL)}, {}
    if args.tunix:
        pythons["tunix"] = peers.python_with("tunix", *TUNIX, base=args.tunix)
    for name in args.shapes:
        suffix = "" if name == "main" else f"_{name}"
        rounds = [
            compare(SHAPES[name], pythons, args.steps, brief=bool(args.rounds))
            for _ in range(args.rounds or 1)
        ]
        ratios |= {key + suffix: statistics.median(r[key] for r in rounds) for key in rounds[0]}
    print(json.dumps({name: round(ratio, 3) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
