"""IGPO, arXiv 2510.14967: a turn earns what its reply adds to the true answer's probability."""

from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import Batch, Context, jobs, role
from jaxrl.language.batch import bucket, new_batch

__all__ = ["information_gain"]


@role(does=[jobs.SHAPES_REWARD, jobs.PAYS_TOKENS])
def information_gain(state: Any, batch: Batch, context: Context, *, lead: str = "") -> Any:
    """Shaping, for `turn_relative`. The last turn earns only the outcome.

    The column `answer` is scored as if each turn began with it, after any `lead`, such as
    `<answer>`. The sampler never sees it. Each turn reruns all before it, so the cost grows as the
    square of their number.
    """
    own, edges = batch.turn >= 0, np.diff(batch.turn, prepend=-1, append=-1) != 0
    (rows, starts), ends = np.nonzero(own & edges[:, :-1]), np.nonzero(own & edges[:, 1:])[1]
    belief = _belief(batch, rows, starts, context, lead)
    goes_on = rows[:-1] == rows[1:]
    gain = np.zeros(own.shape, np.float32)
    gain[rows[:-1][goes_on], ends[:-1][goes_on]] = np.diff(belief)[goes_on]
    context.log("information_gain", np.abs(gain).sum() / max(goes_on.sum(), 1))
    return state, batch.replace(token_reward=batch.get("token_reward", 0.0) + gain)


def _belief(batch: Batch, rows: np.ndarray, starts: np.ndarray, context: Context, lead: str) -> Any:
    """`[turn]` geometric means of the probabilities of the answer's tokens."""
    count, opening = len(rows), context.tokenizer.encode_target(lead)[:-1]
    rows, starts = (np.resize(x, bucket(count)) for x in (rows, starts))  # few shapes to compile
    answers = [context.tokenizer.encode_target(_answer(one))[:-1] for one in batch.problem[rows]]
    prompts = [
        [*batch.prompt[row, -batch.prompt_length[row] :], *batch.tokens[row, :start], *opening]
        for row, start in zip(rows, starts, strict=True)
    ]
    length = np.array([len(answer) for answer in answers], np.int32)
    tokens = np.zeros((len(rows), bucket(length.max(), 2)), np.int32)
    tokens[np.arange(tokens.shape[1]) < length[:, None]] = np.concatenate(answers)
    logprob = context.score(new_batch(batch.problem[rows], prompts, tokens, length)).logprob
    return np.exp(logprob.sum(axis=1) / length)[:count]


def _answer(problem: Any) -> str:
    answer = problem.columns.get("answer")
    first = next(iter(answer), None) if isinstance(answer, list) else answer
    if first is None or not str(first).strip():
        raise UserError(f"{problem.source}: information_gain needs the column `answer`.")
    return str(first)
