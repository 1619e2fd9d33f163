"""What happens between a model's turns: its message is read, and the reply is written in."""

import time
from collections.abc import Sequence
from concurrent import futures
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch, new_batch, objects
from jaxrl.language.encoder import Encoder
from jaxrl.run import hosts
from jaxrl.tasks import calls
from jaxrl.tasks.conversations import Conversation, Reply
from jaxrl.tasks.problems import Problem

COUNTS = ("tool_calls", *(f"tool_failures/{kind}" for kind in calls.FAILURES))


def unwritten(
    problems: Sequence[Problem], prompts: Sequence[Sequence[int]], size: int, budget: int
) -> Batch:
    """Groups of `size` empty sequences, with every column that sampling fills."""
    count = len(problems) * size
    by_token = {
        "sampler_logprob": np.float32,
        "policy_version": np.int32,
        "turn_reward": np.float32,
        "given": bool,
    }
    by_sequence: dict[str, Any] = {"stopped": bool, "finished": bool, "env_return": np.float64}
    by_sequence |= dict.fromkeys(["turns", "began", "episode", *COUNTS], np.int32)
    tokens, length = np.zeros((count, budget), np.int32), np.zeros(count, np.int32)
    return new_batch(problems, prompts, tokens, length).replace(
        **{name: np.zeros(tokens.shape, kind) for name, kind in by_token.items()},
        **{name: np.zeros(count, kind) for name, kind in by_sequence.items()},
        turn=np.full(tokens.shape, -1, np.int32),
        solved=np.full(count, np.nan, np.float32),
        completion=objects([""] * count),
        messages=objects([[]] * count),
        env_fault=objects([None] * count),
    )


def write(batch: Batch, ids: Sequence[Sequence[int]], texts: Sequence[str]) -> None:
    """Makes each empty sequence a whole message, which is `given` and yet carries a loss."""
    for row, (own, text) in enumerate(zip(ids, texts, strict=True)):
        span = row, slice(len(own))
        batch.tokens[span], batch.turn[span], batch.length[row] = own, 0, len(own)
        batch.mask[span] = batch.given[span] = True
        batch.completion[row], batch.messages[row] = text, [{"role": "assistant", "content": text}]
    batch.turns[:] = batch.stopped[:] = batch.finished[:] = 1


class Turns:
    """Changes `batch` in place. Each episode's tools and environment run on one host.

    Replies are made in threads, but join after `patience` decode steps and in the batch's order,
    so that nothing depends on how long they took.
    """

    def __init__(
        self, batch: Batch, encoder: Encoder, seconds: float, patience: int, weight: float
    ) -> None:
        self.conversations: dict[int, Conversation] = {}  # of unfinished sequences, by row
        self._batch, self._encoder, self._seconds, self._weight = batch, encoder, seconds, weight
        self._patience, self.seconds_waited = patience, 0.0
        self._waiting: dict[int, tuple[int, Reply | futures.Future[Reply] | None]] = {}

    def end(self, row: int, clock: int) -> None:
        """Takes the message that a sequence has just written, and asks for any reply."""
        batch, problem = self._batch, self._batch.problem[row]
        ids = batch.tokens[row, batch.turn[row] == batch.turns[row] - 1].tolist()
        text = self._encoder.model.tokenizer.decode(ids[: len(ids) - int(batch.stopped[row])])
        batch.completion[row] = text
        batch.messages[row] = said = [*batch.messages[row], {"role": "assistant", "content": text}]
        if not (problem.has_turns and batch.stopped[row]):
            return self._finish(row)
        reply, is_quick = (
            None,
            getattr(problem.environment, "cannot_hang", False) and not problem.tools,
        )
        if batch.episode[row] % hosts.count() == hosts.index():
            other = self.conversations.setdefault(row, Conversation(problem, self._seconds))
            reply = other.reply(said) if is_quick else calls.begin(other.reply, said)
        self._waiting[row] = clock + (0 if is_quick else self._patience), reply

    def join(self, clock: float = np.inf) -> list[int]:
        """Waits for the replies that are due, writes them in, and gives their rows."""
        if not (rows := sorted(row for row, (due, _) in self._waiting.items() if due <= clock)):
            return []
        asked, start = {row: self._waiting.pop(row)[1] for row in rows}, time.perf_counter()
        own = {row: _result(reply) for row, reply in asked.items() if reply}
        replies = {row: reply for each in hosts.gather(own) for row, reply in each.items()}
        self.seconds_waited += time.perf_counter() - start
        for row in rows:
            self._write(row, replies[row])
        return rows

    def _write(self, row: int, reply: Reply) -> None:
        batch, start = self._batch, self._batch.length[row]
        if reply.is_mistake:
            raise UserError(f"{batch.problem[row].source or 'An environment'}: {reply.fault}.")
        batch.messages[row] = [*batch.messages[row], *reply.messages]
        batch.turn_reward[row, start - 1] = self._weight * reply.reward
        batch.env_return[row] += reply.reward
        batch.env_fault[row] = reply.fault
        batch.solved[row] = batch.solved[row] if reply.solved is None else reply.solved
        batch.tool_calls[row] += len(reply.calls)
        for kind in filter(None, reply.calls):
            batch[f"tool_failures/{kind}"][row] += 1
        batch.stopped[row] = reply.over and not reply.cut
        ids = [] if reply.over else self._encoder.reply(batch.problem[row], reply.messages)
        if reply.over or start + len(ids) >= batch.tokens.shape[1]:
            return self._finish(row)
        batch.tokens[row, start : start + len(ids)] = ids
        batch.length[row] += len(ids)

    def _finish(self, row: int) -> None:
        self._batch.finished[row] = True
        self.conversations.pop(row, None)


def _result(reply: Any) -> Reply:
    return reply.result() if isinstance(reply, futures.Future) else reply
