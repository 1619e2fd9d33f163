"""Turns problems into token ids, within a run's limits."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch, new_batch
from jaxrl.models.language_model import LanguageModel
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
            ids = self.model.tokenizer.encode_prompt(problem.prompt)
        except UserError as error:
            raise UserError(f"{problem.source or 'A problem'}: {error}") from error
        return self._checked(ids, problem, "prompt", "max_prompt_tokens")

    def demonstration(self, problem: Problem) -> list[int]:
        if problem.demonstration is None:
            raise UserError(
                f"{problem.source or 'A problem'}: there is no completion to imitate. "
                "Give it a `completion`, `solution` or `answer`."
            )
        self._refuse_huge(problem.demonstration, problem, "completion", "max_new_tokens")
        ids = self.model.tokenizer.encode_target(problem.demonstration)
        return self._checked(ids, problem, "completion", "max_new_tokens")

    def demonstrations(self, problems: Sequence[Problem]) -> Batch:
        targets = [self.demonstration(problem) for problem in problems]
        tokens = np.zeros((len(problems), self.max_new_tokens), np.int32)
        for row, target in zip(tokens, targets, strict=True):
            row[: len(target)] = target
        length = np.array([len(target) for target in targets], np.int32)
        return new_batch(problems, [self.prompt(problem) for problem in problems], tokens, length)

    def _refuse_huge(self, text: Prompt, problem: Problem, what: str, setting: str) -> None:
        """Without tokenising it, which could take minutes and gigabytes."""
        size, limit = len(str(text)), getattr(self, setting)
        if size > max(_LONGEST_TOKEN * limit, _QUICK):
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
        if max(ids) >= self.model.network.vocab_size:
            raise UserError(f"{subject} has the token {max(ids)}, which the model does not have.")
        return ids
