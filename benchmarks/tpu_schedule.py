"""Compiles `token_stats` for a v5e, and reads its peak memory and its instruction schedule.

    unshare -n .venv-tpu/bin/python benchmarks/tpu_schedule.py

It needs the `tpu` extra and JAX 0.12, as `make test-tpu` installs them, and no TPU. A schedule is
not a timing: it leaves out waiting for memory.
"""

import argparse
import dataclasses
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from jaxrl.run import meshes, slices, tpu_compiler

TOKENS, WIDTH, VOCAB = 8192, 2048, 151936


def peaks(changes: dict[str, int], impls: list[str]) -> dict[str, float]:
    """Forward and backward in bfloat16, as multiples of the inputs and their gradients."""
    import jax

    from jaxrl.kernels import statistics
    from jaxrl.kernels.statistics_pallas import Blocks

    mesh = meshes.arrange(meshes.Shape(1, 1, 1), tpu_compiler.devices(slices.parse("v5e-4"))[:1])
    shapes = ((TOKENS, WIDTH), "bfloat16"), ((VOCAB, WIDTH), "bfloat16"), ((TOKENS,), "int32")
    inputs = [jax.ShapeDtypeStruct(*x, sharding=jax.NamedSharding(mesh, jax.P())) for x in shapes]

    def loss(impl: str, *inputs: jax.Array) -> jax.Array:
        if impl != "pallas":
            return sum(statistics.token_stats(*inputs, impl=impl)[:2]).sum()
        blocks = dataclasses.replace(Blocks.fitting(WIDTH, "bfloat16"), **changes)
        stats = statistics.in_pieces(blocks, mesh.abstract_mesh, *inputs, jax.numpy.ones(TOKENS))
        return sum(stats[:2]).sum()

    gradient, found = jax.jit(jax.grad(loss, (1, 2)), static_argnums=0), {}
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        for impl in impls:
            peak = gradient.lower(impl, *inputs).compile().memory_analysis().peak_memory_in_bytes
            found[f"memory_{impl}"] = peak / (2 * 2 * WIDTH * (TOKENS + VOCAB))
    return found


def filled(dumps: Path, kernel: str) -> float:
    """The share of matmul slots in use, over all of a kernel's instruction bundles."""
    [table] = dumps.glob(f"*{kernel}*final_hlo-static-per-bundle-utilization.txt")
    _, units, capacity, _, *bundles = table.read_text().splitlines()
    column = units.split(", ").index("MATMUL")
    return np.loadtxt(bundles)[:, column].mean() / int(capacity.split()[column])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("size", "strip"):
        parser.add_argument(f"--{name}", type=int, help="a block size to try in place of ours")
    changes = {name: size for name, size in vars(parser.parse_args()).items() if size}
    tpu_compiler.keep_offline()
    with tempfile.TemporaryDirectory() as dumps:
        os.environ["LIBTPU_INIT_ARGS"] = f"--xla_jf_dump_to={dumps} --xla_jf_dump_llo_text=true"
        found = peaks(changes, ["pallas"] + ["xla", "reference"] * (not changes))
        for name in ("forward", "backward"):
            found[f"matmul_slots_{name}"] = filled(Path(dumps), f"token_stats_{name}")
    print(json.dumps({name: round(float(value), 4) for name, value in found.items()}))


if __name__ == "__main__":
    main()
