"""A language model as training sees it: a network, a tokenizer, and where its weights come from."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl.errors import UserError
from jaxrl.kernels.statistics_xla import logits
from jaxrl.models import attention
from jaxrl.models.adapters import Params
from jaxrl.models.tokenizer import Tokenizer


class Network(Protocol):
    """A causal network whose tokens meet only through `attend`. It must be hashable.

    `variables` holds the collection `params`, and `lora` when adapters are trained. They arrive in
    the type to compute in.
    """

    @property
    def vocab_size(self) -> int: ...

    @property
    def layers(self) -> int: ...

    @property
    def kv_heads(self) -> int: ...

    @property
    def head_dim(self) -> int: ...

    def init(self, key: jax.Array) -> Params:
        """Random float32 parameters."""

    def apply(
        self,
        variables: Params,
        tokens: jax.Array,
        positions: jax.Array,
        attend: attention.Attend,
        cache: Any = None,
        *,
        remat: bool = False,
    ) -> tuple[jax.Array, Any]:
        """Final hidden states `[row, token, width]` of `[row, token]` inputs, and the cache."""

    def head(self, variables: Params) -> jax.Array:
        """`[vocab, width]`: logits are the hidden states times its transpose."""


class _WhenRead:
    """A required field that takes a tokenizer, or a function to make one when it is first read."""

    def __get__(self, model: Any, owner: Any = None) -> Tokenizer:
        if model is None:
            raise AttributeError("It has no default.")
        if callable(given := vars(model)["tokenizer"]):
            self.__set__(model, given())
        return vars(model)["tokenizer"]

    def __set__(self, model: Any, value: Tokenizer | Callable[[], Tokenizer]) -> None:
        vars(model)["tokenizer"] = value


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LanguageModel:
    """Describes a model, and holds no weights until they are asked for.

    Attributes:
      network: the architecture.
      tokenizer: with the chat template and stop ids. A function that returns it will do.
      load: returns the starting parameters: arrays, or anything with a `shape` that gives an array
        when sliced. Without it they are drawn from the run's seed.
      save: writes parameters to an empty folder. Without it they go to `model.safetensors`, named
        by their paths, beside the tokenizer.
      fingerprint: returns a hash of the starting parameters, more cheaply than by loading them.
      load_scorer: makes it a reward model, by returning the `[width, 1]` kernel of its head.
    """

    network: Network
    tokenizer: _WhenRead = _WhenRead()
    load: Callable[[], Params] | None = None
    save: Callable[[Params, Path], None] | None = None
    fingerprint: Callable[[], str] | None = None
    load_scorer: Callable[[], np.ndarray] | None = None

    def digest(self) -> str | None:
        """A hash of the starting parameters, if it has any."""
        if self.fingerprint or not self.load:
            return self.fingerprint() if self.fingerprint else None
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves([self.load(), self.load_scorer and self.load_scorer()]):
            digest.update(whole(leaf).tobytes())
        return digest.hexdigest()

    def logits(self, token_ids: ArrayLike | list[int] | list[list[int]]) -> jax.Array:
        """Float32 `[..., token, vocab]` of unpadded `[..., token]` ids, before any training."""
        ids = np.asarray(token_ids)
        if ids.size == 0 or ids.ndim == 0 or ids.dtype.kind not in "iu":
            raise UserError("token_ids must be integers, shaped [token] or [sequence, token].")
        if ids.min() < 0 or ids.max() >= self.network.vocab_size:
            raise UserError(f"token_ids must lie from 0 to {self.network.vocab_size - 1}.")
        rows = _logits(self.network, self._params, ids.reshape(-1, ids.shape[-1]))
        return rows.reshape(*ids.shape, -1)

    @functools.cached_property
    def _params(self) -> Params:
        if self.load_scorer:
            raise UserError("This is a reward model, which has no logits.")
        if self.load is None:
            raise UserError("This model has no weights yet. Train it, and load its export.")
        return jax.tree.map(lambda x: jnp.asarray(whole(x), jnp.float32), self.load())


def whole(loaded: Any) -> np.ndarray:
    """All of a parameter that `load` gave."""
    return np.asarray(loaded[(slice(None),) * len(loaded.shape)])


@functools.partial(jax.jit, static_argnums=0)
def _logits(network: Network, params: Params, tokens: jax.Array) -> jax.Array:
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    variables, attend = {"params": params}, attention.causal(jnp.ones(tokens.shape, bool))
    with jax.default_matmul_precision("highest"):
        return logits(
            network.apply(variables, tokens, positions, attend)[0], network.head(variables)
        )
