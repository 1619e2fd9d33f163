"""Times the kernels and whole GRPO steps against plain XLA, on the devices that JAX finds.

    .venv/bin/python benchmarks/accelerator.py --out table.md

It writes a Markdown table, and ends with a JSON line of speeds over those of plain XLA, which
builds all the logits, sorts, and holds every attention score. It needs no download. Pallas is timed
only on a TPU, since elsewhere it is interpreted. On a CPU the shapes are smaller.
"""

import argparse
import contextlib
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl import kernels, part
from jaxrl.models import attention
from jaxrl.run.config import check

Work = Callable[[], Any]
ON_CPU = jax.default_backend() == "cpu"
DTYPE = "float32" if ON_CPU else "bfloat16"
COLUMNS = {"reference": "Plain XLA", "xla": "Chunked XLA", "pallas": "Pallas"}


def normal(*shape: int) -> jax.Array:
    return jax.random.normal(jax.random.key(sum(shape)), shape, DTYPE)


def loss(impl: str, stack: contextlib.ExitStack, *, tokens: int, width: int, vocab: int) -> Work:
    inputs = normal(tokens, width), normal(vocab, width) / width**0.5, jnp.arange(tokens) % vocab
    total = jax.grad(lambda *x: sum(kernels.token_stats(*x, impl=impl)[:2]).sum(), (0, 1))
    return functools.partial(jax.jit(total), *inputs)


def sample(impl: str, stack: contextlib.ExitStack, *, rows: int, vocab: int, top_p: float) -> Work:
    logits, key = 3 * normal(rows, vocab).astype(float), jax.random.key(0)
    return functools.partial(kernels.sample, key, logits, top_p=top_p, impl=impl)


def attend(impl: str, stack: contextlib.ExitStack, *, tokens: int, heads: int) -> Work:
    fn = attention.causal(jnp.ones((1, tokens), bool), impl)
    total = jax.grad(lambda *x: fn(None, 0, *x)[0].sum(), (0, 1, 2))
    inputs = (normal(1, tokens, count, 128) for count in (heads, heads // 4, heads // 4))
    return functools.partial(jax.jit(total), *inputs)


@jaxrl.tasks.rewards.cannot_hang
def varied(*, completion: str) -> float:
    return len(completion)


def step(
    impl: str, stack: contextlib.ExitStack, *, layers: int, width: int, vocab: int, tokens: int
) -> Work:
    """Sampling, rewards and the update, on all devices. A random model hardly ever stops."""
    words = [f"w{index}" for index in range(vocab - 1)]
    sizes = {"layers": layers, "width": width, "heads": width // 128, "kv_heads": width // 256}
    config = jaxrl.load_config("language/grpo")
    config.update(
        model=part(jaxrl.models.from_scratch, words=words, **sizes),
        task=lambda: [{"prompt": " ".join(words[n : n + 64])} for n in range(256)],
        reward=varied,
        penalty=None,
        kernels=impl,
        prompts=1 if ON_CPU else 4 * jax.device_count(),
        micro_batch=8,
        max_new_tokens=tokens,
    )
    experiment = stack.enter_context(contextlib.closing(check(config).experiment()))
    states = [experiment.init(jax.random.key(0))]

    def work() -> Any:
        states.append(experiment.step(states.pop())[0])
        return states[0].arrays

    return work


CASES = {
    "token_stats": (loss, {"tokens": 8192, "width": 2048, "vocab": 151936}),
    "sample": (sample, {"rows": 256, "vocab": 151936, "top_p": 1.0}),
    "sample_top_p": (sample, {"rows": 256, "vocab": 151936, "top_p": 0.9}),
    "attention": (attend, {"tokens": 8192, "heads": 8}),
    "grpo_step": (step, {"layers": 8, "width": 1024, "vocab": 151936, "tokens": 512}),
}
SMALLER = {
    "token_stats": {"tokens": 1024, "width": 576, "vocab": 49152},
    "sample": {"rows": 32, "vocab": 49152},
    "sample_top_p": {"rows": 32, "vocab": 49152},
    "attention": {"tokens": 4096, "heads": 4},
    "grpo_step": {"layers": 2, "width": 256, "vocab": 49152, "tokens": 64},
}


def seconds(case: Callable[..., Work], impl: str, repeats: int) -> float | None:
    """The median after a call that compiles, or None if memory runs out."""
    times = []
    try:
        with contextlib.ExitStack() as stack:
            work = case(impl, stack)
            for _ in range(1 + repeats):
                start = time.perf_counter()
                jax.block_until_ready(work())
                times.append(time.perf_counter() - start)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a file for the table")
    args = parser.parse_args()
    impls = [impl for impl in COLUMNS if impl != "pallas" or jax.default_backend() == "tpu"]
    lines = [
        f"{jax.device_count()} x {jax.devices()[0].device_kind}, {DTYPE}, jax {jax.__version__}:\n",
        f"| Work | Shape | {' | '.join(COLUMNS[impl] for impl in impls)} |",
        "|---" * (2 + len(impls)) + "|",
    ]
    print(*lines, sep="\n")
    ratios = {}
    for name, (case, sizes) in CASES.items():
        sizes = sizes | (SMALLER[name] if ON_CPU else {})
        times = {i: seconds(functools.partial(case, **sizes), i, args.repeats) for i in impls}
        cells = [f"{1000 * t:,.1f} ms" if t else "out of memory" for t in times.values()]
        shape = ", ".join(f"{key} {value}" for key, value in sizes.items())
        lines.append(f"| `{name}` | {shape} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
        plain = times.pop("reference")
        ratios |= {f"{name}_{i}": plain and t and round(plain / t, 2) for i, t in times.items()}
    if args.out:
        args.out.write_text("\n".join(lines) + "\n")
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
