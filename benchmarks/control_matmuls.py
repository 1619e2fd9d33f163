"""The floor under a SAC update: its products with the square hidden layers, and nothing else."""

import json
import sys
import time

import control_workload as workload
import jax
import jax.numpy as jnp

# Targets: the actor and two critics. Fitting: two critics, forward and twice backward.
# Improving: the actor forward and twice backward, and two critics forward and once backward.
MATMULS = 3 + 2 * 3 + 3 + 2 * 2


def main() -> None:
    pairs, width = workload.CASES[sys.argv[1]].steps * MATMULS // 2, workload.SAC_WIDTHS[0]
    inputs = jnp.ones((2, workload.BATCH_SIZE, width)), jnp.ones((2, width, width)) / width
    start = time.perf_counter()
    chain = jax.jit(lambda x, w: jax.lax.fori_loop(0, pairs, lambda _, x: x @ w, x))
    compiled = chain.lower(*inputs).compile()
    ready = time.perf_counter()
    compiled(*inputs).block_until_ready()
    print(json.dumps({"compile": ready - start, "seconds": time.perf_counter() - ready}))


if __name__ == "__main__":
    main()
