"""Times Rejax and jaxrl in turn at equal settings, and ends with a JSON line of speed ratios.

    .venv/bin/python benchmarks/control.py

Rejax is installed in an environment of its own, with our versions of JAX, Flax and Optax. It maps
seeds with `vmap`, as its documentation does; `ppo_8_sharded` also spreads them over the cores.
Beside SAC it times that update's large matmuls alone, which no trainer on XLA can beat.
Run it on an idle machine. On 2 cores it takes about 10 minutes.
"""

import argparse
import importlib.metadata
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from control_workload import CASES


def measure(python: str | Path, trainer: str, case: str, devices: int | None) -> dict[str, float]:
    command = [python, Path(__file__).with_name(f"control_{trainer}.py"), case]
    with tempfile.TemporaryDirectory() as empty:  # so that compiling is timed in full
        env = os.environ | {"JAXRL_CACHE": empty, "JAX_PLATFORMS": "cpu"}
        env |= {"JAX_NUM_CPU_DEVICES": str(devices)} if devices else {}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{trainer} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    same = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "flax", "optax")]
    rejax, ratios = peers.python_with("rejax", *same, "rejax==0.1.3", "gymnax==0.0.9"), {}
    for name in args.cases:
        case = CASES[name]
        sides = {"jaxrl": (sys.executable, "jaxrl", name, None), "rejax": (rejax, "rejax", name, 1)}
        if case.capacity:
            sides["matmuls"] = (sys.executable, "matmuls", name, 1)
        if case.seeds > 1:
            sides["rejax_sharded"] = (
                rejax,
                "rejax",
                name,
                math.gcd(case.seeds, os.cpu_count() or 1),
            )
        rounds = [{side: measure(*how) for side, how in sides.items()} for _ in range(args.rounds)]
        speed = {}
        for side in sides:
            speeds = [case.steps * case.seeds / one[side]["seconds"] for one in rounds]
            speed[side] = statistics.median(speeds)
            print(
                f"{name}, {side}: {speed[side]:,.0f} steps/s ({min(speeds):,.0f} to "
                f"{max(speeds):,.0f}), compiled in "
                f"{statistics.median(one[side]['compile'] for one in rounds):.1f} s",
                flush=True,
            )
        ours = speed.pop("jaxrl")
        speed.pop("matmuls", None)
        ratios |= {side.replace("rejax", name): round(ours / s, 3) for side, s in speed.items()}
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
