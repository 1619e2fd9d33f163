"""A batch of episodes, as named columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UserError, suggest
from jaxrl.tasks.problems import Problem

# Columns that cost a forward pass, and so exist only if a part asks: their model and statistic.
ON_REQUEST = {
    "old_logprob": ("policy", "logprob"),
    "old_entropy": ("policy", "entropy"),
    "old_mean_logprob": ("policy", "mean_logprob"),
    "old_value": ("policy", "value"),
    "reference_logprob": ("reference", "logprob"),
}
_PER_TOKEN = ("advantage", "weight", "mask")  # one value for a sequence goes to each of its tokens
_ASKED_FOR_AS = {name: name for name in ON_REQUEST} | dict.fromkeys(
    ["value", "value_error"], "old_value"
)


class Batch(Mapping[str, Any]):
    """Columns with one row for each sequence, read as `batch.mask` or `batch["mask"]`.

    A column is `[sequence]` or `[sequence, token]`, where tokens are the completion's. The one
    exception is `prompt`, which has its own width and is padded on the left.
    """

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = dict(columns)

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            declare = f"Declare it with @jaxrl.language.needs({_ASKED_FOR_AS.get(name)!r})."
            advice = declare if name in _ASKED_FOR_AS else suggest(name, self._columns)
            raise _MissingColumnError(f"The batch has no column {name!r}. {advice}")
        return self._columns[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def replace(self, **columns: Any) -> "Batch":
        """A batch with these columns added or changed."""
        shape = self.mask.shape
        arrays: dict[str, Any] = {
            k: v if isinstance(v, jax.core.Tracer) else np.asarray(v) for k, v in columns.items()
        }
        for name, array in arrays.items():
            if hasattr(Batch, name):
                raise UserError(f"batch.{name} is the batch's own, so no column can be so named.")
            if name in _PER_TOKEN and array.shape in (shape[:1], (shape[0], 1)):
                array = array.reshape(-1, 1).repeat(shape[1], axis=1)
                arrays[name] = array.astype(bool) & self.mask if name == "mask" else array
            by_sequence = name == "prompt" or (array.ndim == 1 and name != "token_reward")
            axes = 1 if by_sequence else 2
            if array.shape[:axes] != shape[:axes]:
                raise UserError(
                    f"The column {name!r} has the shape {array.shape}, in a batch of {shape[0]} "
                    f"sequences of {shape[1]} tokens."
                )
        return Batch(self._columns | arrays)

    def copy(self) -> "Batch":
        """One whose columns may be changed in place."""
        return Batch({name: column.copy() for name, column in self.items()})

    @property
    def firsts(self) -> np.ndarray:
        """`[group]`: the first row of each."""
        return np.unique(self.group, return_index=True)[1]

    def take(self, rows: Any) -> "Batch":
        """The rows at these indices or `[sequence]` flags, with groups renumbered."""
        columns = {name: column[np.asarray(rows)] for name, column in self.items()}
        return Batch(columns | {"group": np.unique(columns["group"], return_inverse=True)[1]})

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """All the rows of `batches`, whose groups stay apart. A missing column counts as zeros."""
        width = max(batch.prompt.shape[1] for batch in batches)
        offsets = np.cumsum([0, *(batch.group.max(initial=-1) + 1 for batch in batches[:-1])])
        aligned = [
            batch.replace(
                prompt=np.pad(batch.prompt, ((0, 0), (width - batch.prompt.shape[1], 0))),
                group=batch.group + offset,
            )
            for batch, offset in zip(batches, offsets, strict=True)
        ]
        examples = {name: column for batch in aligned for name, column in batch.items()}

        def column(batch: Batch, name: str) -> np.ndarray:
            like = examples[name]
            shape = len(batch.group), *like.shape[1:]
            return batch[name] if name in batch else np.zeros(shape, like.dtype)

        return Batch({k: np.concatenate([column(b, k) for b in aligned]) for k in examples})

    @staticmethod
    def merge(batches: Sequence["Batch"]) -> "Batch":
        """All the rows of `batches` on the same problems, with one group for each problem."""
        group = np.concatenate([batch.group for batch in batches])
        return Batch.concatenate(batches).replace(group=group).take(np.argsort(group, stable=True))


class _MissingColumnError(UserError, KeyError, AttributeError):
    __str__ = Exception.__str__  # KeyError would put quotes around the message


def new_batch(
    problems: Sequence[Problem],
    prompts: Sequence[Sequence[int]],
    tokens: np.ndarray,
    length: np.ndarray,
) -> Batch:
    """Equal groups, one for each problem, from `[sequence, token]` ids and `[sequence]` lengths."""
    group = np.repeat(np.arange(len(problems)), len(tokens) // len(problems))
    prompt, prompt_length = pad_left(prompts)
    return Batch(
        {
            "problem": objects(problems)[group],
            "group": group,
            "prompt": prompt[group],
            "prompt_length": prompt_length[group],
            "tokens": tokens,
            "length": length,
            "mask": np.arange(tokens.shape[1]) < length[:, None],
        }
    )


def objects(items: Sequence[Any]) -> np.ndarray:
    """A column of Python objects, which stays on the host."""
    return np.fromiter(items, object, len(items))


def pad_left(prompts: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """`[prompt, token]` ids at a bucket's width, and `[prompt]` lengths."""
    length = np.array([len(prompt) for prompt in prompts], np.int32)
    padded = np.zeros((len(prompts), bucket(length.max())), np.int32)
    for row, prompt in zip(padded, prompts, strict=True):
        row[len(row) - len(prompt) :] = prompt
    return padded, length


def bucket(size: int, smallest: int = 8) -> int:
    """The next of `smallest`, ..., 16, 24, 32, 48, 64, 96...: few shapes, so few compilations."""
    step = max(smallest, 1 << max(int(size - 1).bit_length() - 2, 0))
    return max(-(-int(size) // step), 1) * step
