"""The floor under a language step: as many products as it needs, as large matmuls alone."""

import time

import jax
import jax.numpy as jnp
import language_workload as workload

LAYERS, WIDTH, KV_WIDTH, MLP_WIDTH, VOCABULARY = 30, 576, 192, 1536, 49152
PASSES = 4  # one to sample, one forward and two backward
ROWS = 1024


def products(prompt_tokens: int, new_tokens: int) -> int:
    """With weights, if each prompt is computed once. Attention's own are left out."""
    new = workload.PROMPTS * workload.GROUP_SIZE * new_tokens
    layers = LAYERS * WIDTH * (2 * WIDTH + 2 * KV_WIDTH + 3 * MLP_WIDTH)
    return PASSES * (layers * (workload.PROMPTS * prompt_tokens + new) + WIDTH * VOCABULARY * new)


def main() -> None:
    args = workload.arguments()
    needed = products(args.prompt_tokens, args.new_tokens)
    pairs = round(needed / (2 * ROWS * WIDTH * MLP_WIDTH))
    chain = jax.jit(lambda x, up, down: jax.lax.fori_loop(0, pairs, lambda _, x: x @ up @ down, x))
    shapes = (ROWS, WIDTH), (WIDTH, MLP_WIDTH), (MLP_WIDTH, WIDTH)
    inputs, seconds = [jnp.full(shape, 1 / shape[0]) for shape in shapes], []
    for _ in range(workload.WARMUP_STEPS + args.steps):
        start = time.perf_counter()
        chain(*inputs).block_until_ready()
        seconds.append(time.perf_counter() - start)
    workload.report(seconds, version=f"{2 * needed / 1e12:.2f} TFLOP of matmuls")


if __name__ == "__main__":
    main()
