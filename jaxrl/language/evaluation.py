"""Held-out metrics. Being right and stopping are kept apart, since models learn to stop first."""

import numpy as np

from jaxrl.language import diagnostics
from jaxrl.language.batch import Batch
from jaxrl.language.context import samples_of
from jaxrl.ops.pass_rates import pass_at_k
from jaxrl.tasks.answers import gives_answer
from jaxrl.tasks.scoring import Scorer, is_checkable


def judge(batch: Batch, checker: Scorer) -> Batch:
    """Adds `correct`, NaN where the check failed, if the task can tell for every problem."""
    if not all(map(is_checkable, batch.problem)):
        return batch
    value = checker(samples_of(batch))[0]
    verdict = np.where(np.isnan(batch.solved), value > 0, batch.solved)  # a return may be anything
    return batch.replace(correct=np.where(np.isnan(value), np.nan, verdict))


def successes(batch: Batch, samples: int) -> np.ndarray:
    """`[problem, sample]`: whether each was right and stopped."""
    return ((batch.correct == 1) & batch.stopped).reshape(-1, samples)


def summarise(batch: Batch, samples: int) -> dict[str, float]:
    """Of a batch with `samples` adjacent rows for each problem."""
    metrics = {
        "problems": len(batch.group) // samples,
        "stopped": diagnostics.mean(batch.stopped),
        "length": diagnostics.mean(batch.length),
        "entropy": -diagnostics.mean(batch.sampler_logprob[batch.turn >= 0]),
    } | diagnostics.of_turns(batch)
    if "reward" in batch:
        metrics |= diagnostics.of_rewards(batch)
    if "correct" not in batch:
        return metrics
    right = batch.correct == 1
    success = successes(batch, 1)[:, 0]
    solutions = {(batch.group[row], batch.tokens[row].tobytes()) for row in np.flatnonzero(success)}
    metrics |= {
        "success": diagnostics.mean(success),
        "accuracy": diagnostics.mean(right),
        "accuracy_when_stopped": diagnostics.mean(right[batch.stopped]),
        "distinct": len(solutions) / metrics["problems"],
        "unchecked": diagnostics.mean(np.isnan(batch.correct)),
    }
    if not any(problem.verify or problem.environment for problem in batch.problem):
        pairs = zip(batch.completion, batch.problem, strict=True)
        answered = [gives_answer(text, problem.columns["answer"]) for text, problem in pairs]
        metrics["answered"] = diagnostics.mean(np.array(answered))
    if all((problem.demonstration or "").split() for problem in batch.problem):
        pairs = zip(batch.completion, batch.problem, strict=True)
        ratios = [len(text.split()) / len(one.demonstration.split()) for text, one in pairs]
        metrics["wordiness"] = diagnostics.mean(np.array(ratios)[success])
    for k in sorted({2**power for power in range(samples.bit_length())} | {samples}):
        metrics[f"pass@{k}"] = float(pass_at_k(success.reshape(-1, samples), k).mean())
    tasks = np.array([problem.task for problem in batch.problem])
    by_task = {
        task: diagnostics.mean(success[tasks == task]) for task in sorted(set(tasks)) if task
    }
    return metrics | {f"success/{task}": value for task, value in by_task.items()}
