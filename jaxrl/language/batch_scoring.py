"""Calls a reward that takes a whole batch."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl.errors import UserError
from jaxrl.language.batch import Batch
from jaxrl.run import parts
from jaxrl.run.parts import Part


@dataclasses.dataclass(frozen=True, eq=False)
class BatchScorer:
    """It runs in the training process, on every host, with no deadline."""

    name: str
    reward: Part

    def __post_init__(self) -> None:
        for name, option in list(parts.keywords(self.reward.fn).items())[2:]:
            if option.default is option.empty and name not in self.reward.options:
                raise UserError(f"The reward {self.name} needs a value for its option {name!r}.")

    def __call__(self, batch: Batch, context: Any) -> np.ndarray:
        """`[sequence]`, NaN where there is no finite value."""
        values = np.asarray(self.reward.at(context.step, float)(batch, context), float)
        if values.shape != batch.group.shape:
            raise UserError(
                f"The reward {self.name} gave the shape {values.shape} for {len(batch.group)} "
                "sequences. It must give one number for each."
            )
        return np.where(np.isfinite(values), values, np.nan)
