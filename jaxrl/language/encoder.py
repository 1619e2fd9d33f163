"""Turns problems into token ids, within a run's limits."""

import dataclasses
import threading
from collections.abc import Iterable, Sequence

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch, bucket, new_batch
from jaxrl.models.language_model import LanguageModel
from jaxrl.tasks import calls
from jaxrl.tasks.conversations import Conversation, Message, Reply
from jaxrl.tasks.problems import Problem, Prompt

_LONGEST_TOKEN, _QUICK = 256, 100_000  # characters


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Nothing is ever cut short: text past a limit is refused."""

    model: LanguageModel
    max_prompt_tokens: int
    max_new_tokens: int

    def prompt(self, problem: Problem) -> list[int]:
        self._refuse_huge(problem.prompt, problem, "prompt", "max_prompt_tokens")
        try:
            tools = calls.describe(problem.tools)
            ids = self.model.tokenizer.encode_prompt(problem.prompt, tools=tools)
        except UserError as error:
            raise UserError(f"{problem.source or 'A problem'}: {error}") from error
        return self._checked(ids, problem, "prompt", "max_prompt_tokens")

    def reply(self, problem: Problem, messages: Sequence[Message]) -> list[int]:
        """One that is far too long is not read. It gets a stand-in that does not fit either."""
        tokenizer = self.model.tokenizer
        if sum(len(one["content"]) for one in messages) > self._most_characters("max_new_tokens"):
            return [0] * self.max_new_tokens
        try:
            ids = tokenizer.encode_reply(messages, chat=tokenizer.is_chat(problem.prompt))
        except UserError as error:
            raise UserError(f"{problem.source or 'A problem'}, in a reply: {error}") from error
        return self._known(ids, f"{problem.source or 'A problem'}: a reply")

    def demonstration(self, problem: Problem) -> tuple[list[int], list[bool]]:
        """Its ids, and which of them are the model's to write."""
        ids: list[int] = []
        own: list[bool] = []
        for message, reply in _exchanges(problem):
            self._refuse_huge(message, problem, "completion", "max_new_tokens")
            target = self.model.tokenizer.encode_target(message)
            heard = [] if reply.over else self.reply(problem, reply.messages)
            ids = self._checked([*ids, *target, *heard], problem, "completion", "max_new_tokens")
            own += [True] * len(target) + [False] * len(heard)
        return ids, own

    def demonstrations(self, problems: Sequence[Problem]) -> Batch:
        tokens = np.zeros((len(problems), self.max_new_tokens), np.int32)
        mask, length = np.zeros(tokens.shape, bool), np.zeros(len(problems), np.int32)
        for row, (ids, own) in enumerate(map(self.demonstration, problems)):
            tokens[row, : len(ids)], mask[row, : len(ids)], length[row] = ids, own, len(ids)
        prompts = [self.prompt(problem) for problem in problems]
        return new_batch(problems, prompts, tokens, length).replace(mask=mask)

    def target(self, problem: Problem, text: str) -> list[int]:
        """Ids of a whole message in reply to `problem`, with its stop token."""
        return self.demonstration(dataclasses.replace(problem, demonstration=text))[0]

    def rated(self, problem: Problem, text: str) -> list[int]:
        """Ids for a reward model. A token's value is read before it, so a spare one comes last."""
        tokenizer, message = self.model.tokenizer, self.target(problem, text)
        ending = tokenizer.encode_ending(chat=tokenizer.is_chat(problem.prompt))
        return [*message[:-1], *ending, 0]

    def replies(self, problems: Sequence[Problem], ids: Sequence[Sequence[int]]) -> Batch:
        """Equal groups of these sequences, one for each problem."""
        length = np.array([len(own) for own in ids], np.int32)
        tokens = np.zeros((len(ids), bucket(length.max())), np.int32)
        for row, own in zip(tokens, ids, strict=True):
            row[: len(own)] = own
        return new_batch(problems, [self.prompt(problem) for problem in problems], tokens, length)

    def _most_characters(self, setting: str) -> int:
        return max(_LONGEST_TOKEN * getattr(self, setting), _QUICK)

    def _refuse_huge(self, text: Prompt, problem: Problem, what: str, setting: str) -> None:
        """Without tokenising it, which could take minutes and gigabytes."""
        size, limit = len(str(text)), getattr(self, setting)
        if size > self._most_characters(setting):
            raise UserError(
                f"{problem.source or 'A problem'}: the {what} has {size:,} characters, "
                f"far past config.{setting}={limit}."
            )

    def _checked(self, ids: list[int], problem: Problem, what: str, setting: str) -> list[int]:
        subject, limit = f"{problem.source or 'A problem'}: the {what}", getattr(self, setting)
        if not ids:
            raise UserError(f"{subject} has no tokens.")
        if len(ids) > limit:
            raise UserError(f"{subject} has {len(ids)} tokens, past config.{setting}={limit}.")
        return self._known(ids, subject)

    def _known(self, ids: list[int], subject: str) -> list[int]:
        if max(ids, default=0) >= self.model.network.vocab_size:
            raise UserError(f"{subject} has the token {max(ids)}, which the model does not have.")
        return ids


def _exchanges(problem: Problem) -> Iterable[tuple[str, Reply]]:
    if problem.demonstration is not None:
        return [(problem.demonstration, Reply([], over=True))]
    if problem.environment:
        return Conversation(problem, threading.TIMEOUT_MAX).demonstration()
    raise UserError(
        f"{problem.source or 'A problem'}: there is no completion to imitate. "
        "Give it a `completion`, `solution` or `answer`."
    )
