"""A trained policy, for use outside training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxrl.envs.spaces import Discrete, Spaces
from jaxrl.errors import UserError
from jaxrl.run.files import write_json


class Policy:
    """Maps a raw observation, or a batch of them, to the greedy action in the environment's units.

    A recurrent policy remembers its calls: `reset()` it when an episode begins.
    """

    def __init__(
        self, act: Callable[..., Any], memory: Callable[[int], Any], spaces: Spaces
    ) -> None:
        blank, unravel = ravel_pytree(jax.tree.map(lambda x: x[0], memory(1)))

        def step(observation: jax.Array, remembered: jax.Array) -> tuple[jax.Array, jax.Array]:
            if blank.size:
                new, action = act(jax.vmap(unravel)(remembered), observation, None)
                remembered = jax.vmap(lambda own: ravel_pytree(own)[0])(new)
            else:
                _, action = act(memory(1), observation, None)
            return spaces.action.from_agent(action), remembered

        self._step, self._blank, self._spaces = jax.jit(step), np.asarray(blank), spaces
        self._memory: Any = None

    def __call__(self, observation: ArrayLike) -> Any:
        space = self._spaces.observation
        given = np.asarray(observation, space.dtype)
        if space.shape not in (given.shape, given.shape[1:]):
            raise UserError(
                f"This policy takes observations of the shape {space.shape}, or a batch of them, "
                f"not {given.shape}."
            )
        batch = given.reshape(-1, *space.shape)
        if self._memory is None or not self._blank.size:
            self._memory = np.tile(self._blank, (len(batch), 1))
        if len(self._memory) != len(batch):
            raise UserError("The batch has changed its size. Call reset() first.")
        action, self._memory = self._step(batch, self._memory)
        return np.array(action)[0] if given.shape == space.shape else np.array(action)

    def reset(self) -> None:
        """Forgets all observations so far."""
        self._memory = None

    def export(self, folder: Path) -> None:
        """Writes `policy.jaxexport`, which needs only JAX, and its description `policy.json`."""
        space, actions = self._spaces.observation, self._spaces.action
        [batch] = jax.export.symbolic_shape("batch")
        inputs = [jax.ShapeDtypeStruct((batch, *space.shape), space.dtype)]
        if self._blank.size:
            fn = self._step
            inputs.append(jax.ShapeDtypeStruct((batch, self._blank.size), jnp.float32))
        else:
            fn = jax.jit(lambda observation: self._step(observation, self._blank)[0])
        exported = jax.export.export(fn, platforms=("cpu", "cuda", "tpu"))(*inputs)
        (folder / "policy.jaxexport").write_bytes(exported.serialize())
        description = {
            "call": "(observation, memory) -> (action, memory)"
            if inputs[1:]
            else "(observation) -> action",
            "observation": {"shape": ["batch", *space.shape], "dtype": space.dtype.name},
            "action": {
                "shape": ["batch", *(() if isinstance(actions, Discrete) else actions.shape)]
            },
            "initial_memory": self._blank.tolist(),
        }
        write_json(folder / "policy.json", description)
