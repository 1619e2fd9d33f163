"""Times continuous against static batches on SmolLM2-135M, and ends with a JSON line of ratios.

    .venv/bin/python benchmarks/rollouts.py

A static batch is as many sequences as there are slots, written until the longest ends. Both ways
draw the same tokens. Run it on an idle machine. On 2 cores it takes about 15 minutes.
"""

import json
import statistics
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.language import Batch, Context

SLOTS, GROUP, PROMPTS, MEDIAN, LONGEST = 16, 8, 8, 32, 256
STOP = 2  # the model's one stop token


def ending(logits: jax.Array, position: jax.Array, step: Any, *, spread: float) -> jax.Array:
    """Makes lengths log-normal, whatever the model would say."""

    def goes_past(length: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logsf(jnp.log((length + 0.5) / MEDIAN) / spread)

    onward = jnp.minimum(goes_past(position + 1) - goes_past(position), -1e-30)
    others = jax.nn.logsumexp(logits.at[:, STOP].set(-jnp.inf), axis=1)
    return logits.at[:, STOP].set(others + jnp.log(-jnp.expm1(onward)) - onward)


def measure(spread: float, rounds: int) -> dict[str, float]:
    times: dict[int, list[float]] = {SLOTS // GROUP: [], PROMPTS: []}
    lengths: list[int] = []

    def rollout(state: Any, problems: Any, context: Context) -> tuple[Any, Batch]:
        for size in times:  # compiles, with one short sequence
            blank = context.begin(problems[:size])
            short = {
                k: v[:, :MEDIAN] if v.shape == blank.mask.shape else v for k, v in blank.items()
            }
            context.finish(Batch(short).replace(finished=np.arange(size * GROUP) > 0))
        for turn in range(rounds):
            drawn, written = context._ledger.drawn, []
            for size, seconds in sorted(times.items(), reverse=bool(turn % 2)):
                context._ledger.drawn, start = drawn, time.perf_counter()
                pieces = [context.sample(problems[i : i + size]) for i in range(0, PROMPTS, size)]
                written.append(Batch.concatenate(pieces).length)
                seconds.append((time.perf_counter() - start) / written[-1].sum())
                print(
                    f"{size * GROUP} at a time: {1 / seconds[-1]:.1f} tokens a second", flush=True
                )
            lengths.extend(written[0])
        return state, context.reward(pieces[0].take([pieces[0].length.argmin()]))

    config = jaxrl.load_config("language/grpo")
    config.update(prompts=PROMPTS, group_size=GROUP, sample_batch=SLOTS, max_new_tokens=LONGEST)
    config.update(rollout=rollout, logit_transform=jaxrl.part(ending, spread=spread), penalty=[])
    config.update(advantage="reward_to_go", correction="truncated_importance", reward="length")
    config.update(steps=1, eval_problems=0, lora="lora")
    with tempfile.TemporaryDirectory() as folder:
        jaxrl.train(config, folder)
    ratios = [static / continuous for static, continuous in zip(*times.values(), strict=True)]
    found = {"median_length": np.median(lengths), "longest": max(lengths)}
    found |= {"least": min(ratios), "most": max(ratios), "ratio": statistics.median(ratios)}
    return {name: round(float(value), 3) for name, value in found.items()}


if __name__ == "__main__":
    # One round shows a large gain, but a cost of a few percent needs several.
    cases = {
        "continuous_batching": measure(1.0, rounds=1),
        "equal_lengths": measure(1e-3, rounds=3),
    }
    print(cases)
    print(json.dumps({name: found["ratio"] for name, found in cases.items()}))
