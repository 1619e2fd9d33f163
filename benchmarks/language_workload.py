"""The work that both trainers do in the language benchmark. Needs only the standard library."""

import argparse
import json
import random
import resource
import sys
import zlib

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = 4
GROUP_SIZE = 8
LEARNING_RATE = 1e-6
WARMUP_STEPS = 1

# Each is one token after a space, so a prompt's length is known without a tokenizer.
_WORDS = ("the", "cat", "dog", "runs", "over", "green", "hill", "and", "sees", "a", "small", "bird")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--prompt-tokens", type=int, required=True)
    parser.add_argument("--new-tokens", type=int, required=True)
    parser.add_argument("--micro-batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True, help="timed steps, after the warm-up")
    parser.add_argument("--remat", action="store_true")
    return parser.parse_args()


def prompts(tokens: int) -> list[str]:
    rng = random.Random(0)
    return ["".join(f" {rng.choice(_WORDS)}" for _ in range(tokens)) for _ in range(256)]


def reward(*, completion: str) -> float:
    """A hash of the text: it varies within every group, so no group's update can be skipped."""
    return zlib.crc32(completion.encode()) / 2**32


def report(step_seconds: list[float], **extra: object) -> None:
    """Prints one trainer's result, given the wall time of each of its steps."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = {
        "first_step": step_seconds[0],
        "steps": step_seconds[WARMUP_STEPS:],
        "peak_gib": peak / 2 ** (30 if sys.platform == "darwin" else 20),
    }
    print(json.dumps(result | extra))
