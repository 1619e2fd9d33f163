"""Semi-Supervised Offline RL with Action-Free Trajectories, arXiv 2210.06518."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.control.agent import require_actions
from jaxrl.data import episodes
from jaxrl.data.datasets import DatasetPart
from jaxrl.data.episodes import Episode
from jaxrl.envs.spaces import Spaces
from jaxrl.errors import UserError
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.ops.distributions import Normal
from jaxrl.run.descent import Descent, Optimizer
from jaxrl.run.parts import Count, Fraction, Natural

__all__ = ["inferred_actions", "partly_labelled"]

_TORSO = functools.partial(torsos.mlp, widths=(1024, 1024), activation="relu")
_ADAM = functools.partial(optax.adam, learning_rate=1e-4)
_BATCH, _UPDATES_A_ROUND = 256, 100


def partly_labelled(
    spaces: Spaces,
    *,
    dataset: DatasetPart,
    share: Fraction = 0.1,
    among_worst: Fraction = 0.5,
    keep_rest: bool = True,
    seed: Natural = 0,
) -> Iterator[Episode]:
    """Leaves actions to a `share` of the episodes, drawn from the share `among_worst` by return."""
    if share > among_worst:
        raise UserError(f"share ({share}) must not exceed among_worst ({among_worst}).")
    each = list(dataset(spaces))
    worst = np.argsort([one.reward.sum() for one in each])[: round(among_worst * len(each))]
    chosen = set(np.random.default_rng(seed).permutation(worst)[: round(share * len(each))])
    for index, one in enumerate(each):
        if keep_rest or index in chosen:
            yield one if index in chosen else one.replace(action=None)


def inferred_actions(
    spaces: Spaces,
    *,
    dataset: DatasetPart,
    torso: torsos.Torso = _TORSO,
    optimizer: Optimizer = _ADAM,
    rounds: Count = 100,
    seed: Natural = 0,
) -> Iterator[Episode]:
    """Fills in missing actions by a Gaussian model of an action given the observations around it.

    It trains for `rounds` of 100 updates, and keeps the round that best fits a held-out tenth.
    """
    require_actions(spaces, "continuous", "An inverse model")
    each = [
        episodes.fitted(episodes.checked(one, where := f"Episode {number}"), spaces, where)
        for number, one in enumerate(dataset(spaces))
    ]
    known = [one for one in each if one.action is not None]
    if sum(map(len, known)) < 10:
        raise UserError("To infer actions, the dataset needs at least 10 steps that have them.")
    inputs = np.concatenate([_windows(one) for one in known])
    actions = np.concatenate([spaces.action.to_agent(one.action) for one in known])
    net = Net(torso(), 2 * spaces.action.size, scale=0.01)
    predict, error = _fit(net, Descent(optimizer), inputs, actions, rounds, jax.random.key(seed))
    for one in each:
        notes = {**one.notes, "inferred": float(one.action is None), "inverse_error": error}
        if one.action is None:
            windows = _windows(one)
            padded = np.resize(
                windows, (1 << len(one).bit_length(), windows.shape[1])
            )  # few shapes
            one = one.replace(
                action=np.asarray(spaces.action.from_agent(predict(padded)))[: len(one)]
            )
        yield one.replace(notes=notes)


def _windows(one: Episode) -> np.ndarray:
    """`[step, feature]`: an observation, the change that led to it, and the change from it."""
    seen = one.observation.reshape(len(one) + 1, -1).astype(np.float32)
    change = np.diff(seen, axis=0, prepend=seen[:1])
    return np.column_stack([seen[:-1], change[:-1], change[1:]])


def _fit(
    net: Net, descent: Descent, inputs: Any, actions: Any, rounds: int, key: jax.Array
) -> tuple[Callable[[Any], jax.Array], float]:
    """The model's mean, and its held-out squared error."""
    centre, spread, keys = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6, jax.random.split(key, 3)
    held, used = jnp.split(jax.random.permutation(keys[0], len(inputs)), [len(inputs) // 10])

    def normal(weights: Any, windows: jax.Array) -> Normal:
        mean, log_std = jnp.split(net(weights, (windows - centre) / spread), 2, axis=1)
        return Normal(mean, jnp.clip(log_std, -5, 2))

    @jax.jit
    def train(state: Any, data: Any, key: jax.Array, step: Any) -> Any:
        def update(state: Any, rows: jax.Array) -> Any:
            def loss(weights: Any) -> Any:
                return -normal(weights, data[0][rows]).logprob(data[1][rows]).mean(), None

            return descent.minimise(state, loss, step)

        state = jax.lax.scan(
            update, state, jax.random.choice(key, used, (_UPDATES_A_ROUND, _BATCH))
        )[0]
        return state, ((normal(state.weights, data[0][held]).mode() - data[1][held]) ** 2).mean()

    state, data = (
        descent.init(net.init(keys[1], inputs.shape[1:])),
        jax.device_put((inputs, actions)),
    )
    best = np.inf, state.weights
    for index, own in enumerate(jax.random.split(keys[2], rounds)):
        state, error = train(state, data, own, index * _UPDATES_A_ROUND)
        best = min(best, (float(error), state.weights), key=lambda pair: pair[0])
    return functools.partial(jax.jit(lambda w, x: normal(w, x).mode()), best[1]), best[0]
