"""Any agent, trained inside a model that is learned from its real steps."""

import dataclasses
import functools
import math
from typing import Any

import jax

from jaxrl import sharding
from jaxrl.control.agent import Clock, Rollout
from jaxrl.control.experiment import Turn
from jaxrl.control.imagination import imagine
from jaxrl.control.normalisers import Normalisers
from jaxrl.control.online import Replaying, ReplayPart
from jaxrl.control.repetition import Totals, counted, repeat
from jaxrl.control.setting import Arrays
from jaxrl.data import replay
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.errors import UserError
from jaxrl.models import world_models
from jaxrl.models.world_models.interface import ModelPart, WorldModel
from jaxrl.run.parts import Count, Fraction

_FLOATS = Normalisers({})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dyna(Replaying):
    """After each real rollout the model is updated, and the agent learns from rollouts within it.

    The model sees raw observations and rewards, so normalisers treat both worlds alike.
    """

    model: ModelPart = world_models.ensemble
    model_updates: Count = 1
    model_batch_size: Count = 256
    imagined_rollouts: Count = 1
    imagined_envs: Count = 256
    imagined_length: Count = 1
    imagined_replay: ReplayPart = replay.uniform
    real_share: Fraction = 0.05

    def _more_arrays(self, key: jax.Array, lane: jax.Array) -> Arrays:
        more = super()._more_arrays(key, lane)
        if jax.tree.leaves(more["replay"].priorities):
            raise UserError(
                "A model's replay has no priorities. Prioritise config.imagined_replay."
            )
        more["model"] = self._model.init(jax.random.fold_in(key, 2**32 - 1))
        if self._agent.window is not None:
            blank = _FLOATS.transitions({}, self._blank(self.imagined_length, self.imagined_envs))
            more["imagined"] = self._imagined.init(blank)
        return more

    def _learn(
        self, arrays: Arrays, rollout: Rollout, key: jax.Array, turn: Turn
    ) -> tuple[Arrays, Totals]:
        keeping, fitting, imagining = jax.random.split(key, 3)
        arrays = self._keep(arrays, rollout, keeping)

        def fit(params: Any, index: jax.Array) -> tuple[Any, Totals]:
            drawing, updating = jax.random.split(jax.random.fold_in(fitting, index))
            sample = self._real(
                arrays, drawing, self.model_batch_size, self._model.window, turn.step
            )
            sample = sharding.constrain(sample, sharding.DATA)
            params, metrics = self._model.update(params, sample, updating, turn.step)
            return params, counted(metrics)

        def practise(changing: Arrays, index: jax.Array) -> tuple[Arrays, Totals]:
            clock = Clock(turn.step, turn.number * self.imagined_rollouts + index)
            new, totals = self._practise(
                arrays | changing, jax.random.fold_in(imagining, index), clock
            )
            return {name: new[name] for name in changing}, totals

        model, fits = repeat(self._once_warm(self.model_updates, turn), fit, arrays["model"])
        arrays = arrays | {"model": model}
        changing: Arrays = {name: arrays[name] for name in ("agent", "imagined") if name in arrays}
        changing, totals = repeat(self._once_warm(self.imagined_rollouts, turn), practise, changing)
        named = {k if k.startswith("model_") else f"model_{k}": v for k, v in fits.items()}
        return arrays | changing, totals | named

    def _practise(self, arrays: Arrays, key: jax.Array, clock: Clock) -> tuple[Arrays, Totals]:
        """One imagined rollout, from observations in replay, and the agent's updates after it."""
        keys, count = jax.random.split(key, 5), self.imagined_envs
        starts = self._real(arrays, keys[0], count, 1, clock.step).steps.observation[:, 0]
        begin = jax.vmap(self._model.begin, (0, 0, None))
        start = begin(jax.random.split(keys[1], count), starts, arrays["model"]), starts
        env, act = (
            self._model.environment(arrays["model"], starts),
            self._act(arrays, clock.step, explore=True),
        )
        length, blank = self.imagined_length, self._agent.memory
        steps, memory, *_ = imagine(env, start, act, keys[2], length, blank)
        logged = counted({"imagined_reward": steps.reward})
        if self._agent.window is None:
            seen = Rollout(self._normalisers.transitions(arrays["normalisers"], steps), memory)
            agent, metrics = self._agent.update(arrays["agent"], seen, keys[3], clock)
            return arrays | {"agent": agent}, counted(metrics) | logged

        def real(index: jax.Array) -> Sequences:
            key = jax.random.fold_in(keys[4], index)
            return _as_floats(self._draw(self._replay, arrays["replay"], key, share, clock.step))

        steps = steps._replace(truncated=steps.truncated.at[-1].set(True))
        arrays = arrays | {
            "imagined": self._imagined.add(arrays["imagined"], sharding.constrain(steps), key)
        }
        share, source = round(self.real_share * self.batch_size), ("imagined", self._imagined)
        arrays, totals = self._rehearse(arrays, source, (share, real), keys[3], clock, self.updates)
        return arrays, totals | logged

    def _real(
        self, arrays: Arrays, key: jax.Array, batch: int, length: int, step: Any
    ) -> Sequences:
        return _as_floats(self._replay.sample(arrays["replay"], key, batch, length, step))

    def _world(self, arrays: Arrays) -> tuple[WorldModel, Any]:
        return self._model, arrays["model"]

    def _for_model(self, arrays: Arrays, steps: Transition) -> Transition:
        return _FLOATS.transitions({}, steps)

    @property
    def _batch(self) -> int:
        on_policy = self._agent.window is None
        return math.gcd(self.imagined_envs, 0 if on_policy else self.batch_size)

    @functools.cached_property
    def _imagined(self) -> Any:
        return self.imagined_replay(self.imagined_envs)

    @functools.cached_property
    def _model(self) -> WorldModel:
        with jax.core.eval_context():
            model = self.model(self._spaces)
        if not isinstance(model, WorldModel):
            raise UserError("config.model must return a jaxrl.models.world_models.WorldModel.")
        return model


def _as_floats(sample: Sequences) -> Sequences:
    return _FLOATS.sequences({}, sample)
