"""Rewards without labels, from How Far Can Unsupervised RLVR Scale LLM Training?, 2603.08660."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxrl.language import Batch, Context, batch_reward, jobs, needs, role
from jaxrl.run.parts import Fraction
from jaxrl.tasks.answers import final_answer

__all__ = [
    "audit",
    "collapse_step",
    "majority",
    "probability",
    "self_certainty",
    "token_entropy",
    "trajectory_entropy",
]


@batch_reward
@needs(group_size=2)
@role(does=jobs.COMPARES_SAMPLES)
def majority(batch: Batch, context: Context) -> np.ndarray:
    """1 for a group's commonest answer, or the first of several, if two or more gave it.

    Only replies that stopped have a vote.
    """
    answers = np.array([final_answer(text) for text in batch.completion], object)
    votes, reward = batch.stopped & (answers != ""), np.zeros(len(answers))
    for own in (votes & (batch.group == group) for group in np.unique(batch.group[votes])):
        [(commonest, count)] = collections.Counter(answers[own]).most_common(1)
        reward[own] = (answers[own] == commonest) & (count > 1)
    return reward


@batch_reward
@role(does=jobs.GRADES)
def self_certainty(batch: Batch, context: Context) -> np.ndarray:
    """The mean over tokens of KL(uniform || policy)."""
    return _mean(-context.score(batch).mean_logprob, batch) - np.log(context.vocab_size)


@batch_reward
@role(does=jobs.GRADES)
def token_entropy(batch: Batch, context: Context) -> np.ndarray:
    """Minus the mean entropy."""
    return -_mean(context.score(batch).entropy, batch)


@batch_reward
@role(does=jobs.GRADES)
def trajectory_entropy(batch: Batch, context: Context) -> np.ndarray:
    """The mean log-probability."""
    return _mean(context.score(batch).logprob, batch)


@batch_reward
@role(does=jobs.GRADES)
def probability(batch: Batch, context: Context) -> np.ndarray:
    """Of the whole reply."""
    return np.exp(trajectory_entropy(batch, context) * batch.mask.sum(axis=1))


def audit(
    state: Any, batch: Batch, context: Context, *, truth: str = "correct"
) -> tuple[Any, Batch]:
    """Logs how often the first reward equals the reward `truth`, which should have the weight 0."""
    own, true = batch[f"reward/{context.reward_names[0]}"], batch[f"reward/{truth}"]
    context.log("reward_accuracy", (own == true).mean())
    return state, batch


def collapse_step(metrics: Iterable[Mapping[str, Any]], *, below: Fraction = 0.01) -> int | None:
    """The first step of a run's `metrics` at which `audit` found an accuracy `below` this."""
    return next((m["step"] for m in metrics if m.get("train/reward_accuracy", 1) < below), None)


def _mean(values: Any, batch: Batch) -> np.ndarray:
    return (values * batch.mask).sum(axis=1, dtype=float) / np.maximum(batch.mask.sum(axis=1), 1)
