"""What is logged about a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch
from jaxrl.language.turns import COUNTS
from jaxrl.ops import divergences


def in_varied_group(reward: np.ndarray, group: np.ndarray) -> np.ndarray:
    """`[sequence]`: whether the scored rewards of its group differ."""
    highest, lowest = np.full((2, len(group)), np.nan)
    np.fmax.at(highest, group, reward)
    np.fmin.at(lowest, group, reward)
    return (highest > lowest)[group]


def mean(values: np.ndarray) -> float:
    """Of the values that are not NaN, and NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=np.float64)) if known.size else np.nan


def joined(*groups: Mapping[str, float]) -> dict[str, float]:
    every: dict[str, float] = {}
    for own in groups:
        if taken := every.keys() & own.keys():
            raise UserError(
                f"Two things are logged as train/{min(taken)}. Rename your term or logged value."
            )
        every |= own
    return every


def of_rewards(batch: Batch) -> dict[str, float]:
    means = {name: mean(batch[name]) for name in batch if name.split("/")[0] == "reward"}
    return means | {"unscored": float(np.isnan(batch.reward).mean())}


def of_turns(batch: Batch) -> dict[str, float]:
    """Tool calls and their failures are counts over the whole batch."""
    if not any(problem.has_turns for problem in batch.problem):
        return {}
    early = (batch.turn_reward != 0) & (batch.turn < batch.turns[:, None] - 1)
    means = {"turns": mean(batch.turns), "early_rewards": mean(early.sum(axis=1))}
    return means | {name: float(batch[name].sum()) for name in COUNTS}


def of_samples(batch: Batch) -> dict[str, float]:
    return (
        of_rewards(batch)
        | of_turns(batch)
        | {
            "length": mean(batch.length),
            "stopped": mean(batch.stopped),
            "equal_reward_groups": mean(~in_varied_group(batch.reward, batch.group)[batch.firsts]),
        }
    )


def of_tokens(batch: Batch, step: int) -> dict[str, float]:
    """Compares the learner before its update with the sampler and, if it was run, the reference."""
    real = (batch.turn >= 0) & (batch.mask | ~batch.given)
    # Where the learner did not run, the sampler stands in. Its surprise is the entropy on average.
    rested = np.isnan(batch.old_logprob)
    metrics = {"entropy": mean(np.where(rested, -batch.sampler_logprob, batch.old_entropy)[real])}
    if (drawn := real & ~batch.given).any():
        age = step - batch.policy_version[drawn]
        error = np.abs(np.expm1((batch.old_logprob - batch.sampler_logprob)[drawn]))
        metrics |= {"mismatch": mean(error), "mismatch_max": float(np.fmax.reduce(error))}
        metrics |= {"staleness": mean(age), "staleness_max": float(age.max())}
    if "reference_logprob" in batch:
        estimate = divergences.k3(batch.old_logprob - batch.reference_logprob)
        metrics["kl"] = mean(np.asarray(estimate)[real])
    return metrics


def records(batch: Batch, rows: Any, split: str) -> list[dict[str, Any]]:
    """Lines for `samples.jsonl`."""
    shown = [name for name in batch if name.split("/")[0] in ("reward", "correct")]
    return [
        {
            "split": split,
            "prompt": batch.problem[row].prompt,
            "answer": batch.problem[row].columns.get("answer"),
            "completion": batch.completion[row],
            "stopped": bool(batch.stopped[row]),
        }
        | ({"messages": batch.messages[row]} if batch.problem[row].has_turns else {})
        | {name: None if np.isnan(batch[name][row]) else float(batch[name][row]) for name in shown}
        for row in rows
    ]


def dump(batch: Batch) -> dict[str, np.ndarray]:
    """Every column as an array that loads without pickle."""
    arrays = {name: column for name, column in batch.items() if column.dtype != object}
    prompts = np.array([str(problem.prompt) for problem in batch.problem])
    return arrays | {"prompt_text": prompts, "completion": batch.completion.astype(str)}
