"""Models that a part consults and nothing trains: teachers, reward models and judges."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Annotated

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.language import declarations
from jaxrl.language.batch import Batch
from jaxrl.language.encoder import Encoder
from jaxrl.language.policy import Policy, Weights
from jaxrl.models import sources, value_heads
from jaxrl.models.adapters import Params
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.run import parts
from jaxrl.run.parts import Part
from jaxrl.tasks.problems import Problem

_SLOT = dataclasses.replace(sources.SLOT, inherits={**sources.SLOT.inherits, "model": "model"})
Frozen = Annotated[Part, _SLOT]
_NO_LIMIT = 2**20  # tokens: what they read was within the run's limits, in another vocabulary


class FrozenModel:
    """What `context.frozen` gives. Its weights load when they are first used."""

    def __init__(self, name: str, source: Part, like: Policy) -> None:
        self.name, self.model = name, sources.checked(source, name)
        if not self.model.load:
            raise UserError(f"{name} has no weights. Give it a checkpoint or a stage.")
        scores = self.model.load_scorer is not None
        head = value_heads.squared_error() if scores else None
        self._policy = dataclasses.replace(
            like, network=self.model.network, lora=None, value=head, only_values=scores
        )
        self._encoder = Encoder(self.model, _NO_LIMIT, _NO_LIMIT)
        self._alike: Tokenizer | None = None

    def logprob(self, batch: Batch, tokenizer: Tokenizer) -> np.ndarray:
        """`[sequence, token]`, of a batch whose ids are those of `tokenizer`."""
        if tokenizer is not self._alike:
            if tokenizer.backend.get_vocab() != self.model.tokenizer.backend.get_vocab():
                raise UserError(f"{self.name} and config.model must have the same vocabulary.")
            self._alike = tokenizer
        return self._outputs(batch, "logprob")

    def likelihood(self, problems: Sequence[Problem], text: str) -> np.ndarray:
        """`[problem]`: the log-probability that its reply begins with `text`."""
        ids = self.model.tokenizer.encode_text(text)
        batch = self._encoder.replies(problems, [ids] * len(problems))
        return self._outputs(batch, "logprob").sum(axis=1)

    def rate(self, problems: Sequence[Problem], texts: Sequence[str]) -> np.ndarray:
        """`[problem]`: a reward model's score for each problem's text."""
        ids = [self._encoder.rated(*pair) for pair in zip(problems, texts, strict=True)]
        batch = self._encoder.replies(problems, ids)
        return self._outputs(batch, "value")[np.arange(len(ids)), batch.length - 1]

    def abstract(self) -> Weights:
        shapes = jax.eval_shape(self.model.network.init, jax.random.key(0))
        return {"params": self._policy.placement.abstract(shapes, self._policy.dtype)}

    def _outputs(self, batch: Batch, name: str) -> np.ndarray:
        if self._policy.only_values != (name == "value"):
            kinds = ["a language model", "a reward model"][:: 1 if name == "value" else -1]
            raise UserError(f"{self.name} is {kinds[0]}, where {kinds[1]} is needed.")
        return self._policy.outputs_of(self._weights, batch, 1.0)[name]

    @functools.cached_property
    def _weights(self) -> Weights:
        assert self.model.load
        load = self._policy.placement.load
        weights = {"params": load(self.model.load(), self._policy.dtype)}
        if self.model.load_scorer:
            weights |= load({"value": {"kernel": self.model.load_scorer()}}, "float32")
        return weights


def shapes_of(source: Part, name: str) -> Params:
    return jax.eval_shape(sources.checked(source, name).network.init, jax.random.key(0))


def named(owners: Iterable[Part]) -> dict[str, Part]:
    """The model of each option that is annotated as `Frozen`."""
    found = [
        (f"the {name} of {one.name}", one.options[name])
        for one in declarations.within(owners)
        for name, option in parts.keywords(one.fn).items()
        if parts.slot_of(option.annotation) is _SLOT and one.options.get(name)
    ]
    names = parts.unique_names([name for name, _ in found])
    return {name: one for name, (_, one) in zip(names, found, strict=True)}
