"""Distributions over actions. A continuous action is one vector, on the last axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))


class Categorical(NamedTuple):
    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> jax.Array:
        return self.logits.argmax(axis=-1)

    def logprob(self, action: jax.Array) -> jax.Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(axis=-1)

    def entropy(self) -> jax.Array:
        logprobs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(logprobs) * logprobs).sum(axis=-1)


class Normal(NamedTuple):
    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> jax.Array:
        return self.mean

    def logprob(self, action: jax.Array) -> jax.Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + _LOG_ROOT_TAU).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.broadcast_to(self.log_std + _LOG_ROOT_TAU + 0.5, self.mean.shape).sum(axis=-1)


class TanhNormal(NamedTuple):
    """A normal, squashed to lie between -1 and 1."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.sample_with_logprob(key)[0]

    def sample_with_logprob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Differentiable, and exact even where the action rounds to a bound."""
        raw = Normal(*self).sample(key)
        return jnp.tanh(raw), self._logprob_of_raw(raw)

    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean)

    def logprob(self, action: jax.Array) -> jax.Array:
        """An action on a bound counts as just inside it."""
        return self._logprob_of_raw(jnp.arctanh(jnp.clip(action, -1 + 1e-6, 1 - 1e-6)))

    def _logprob_of_raw(self, raw: jax.Array) -> jax.Array:
        log_slope = 2 * (np.log(2) - jnp.logaddexp(raw, -raw))  # log(1 - tanh^2), without the 1 - 1
        return Normal(*self).logprob(raw) - log_slope.sum(axis=-1)
