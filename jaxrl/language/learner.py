"""One optimiser update, accumulated over micro-batches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.errors import UserError
from jaxrl.kernels import TokenStats
from jaxrl.language import jobs
from jaxrl.language.batch import Batch
from jaxrl.language.declarations import declared, does
from jaxrl.language.layout import Columns, Layout, ladder, micro_batch_of
from jaxrl.language.policy import Policy, Weights, as_stats
from jaxrl.ops import reducer
from jaxrl.ops.reducer import Term
from jaxrl.run import hosts, memory
from jaxrl.run.descent import Descent, Trainable
from jaxrl.run.parts import Part


class Update(NamedTuple):
    """`logprob` and `entropy` are those of the batch's tokens before the update.

    They are NaN for tokens that were not run, since they had no advantage.
    """

    trainable: Trainable
    metrics: dict[str, Any]
    logprob: Any
    entropy: Any


@dataclasses.dataclass(frozen=True)
class Learner:
    policy: Policy
    objectives: tuple[Part, ...]
    descent: Descent
    temperature: float

    @property
    def to_fit(self) -> str:
        policy = self.policy
        remedies = ["set config.remat=true"] * (not policy.remat)
        remedies += ["lower config.micro_batch"] * (policy.micro_batch != 1)
        remedies += ["raise config.mesh.model"] * policy.can_widen
        remedies += ["train adapters with config.lora=lora"] * (policy.lora is None)
        return ", ".join([*remedies, "or take more devices"])

    def layout(self, batch: Batch) -> Layout:
        whole = any(declared(one, "whole_groups", False) for one in self.objectives)
        may_rest = all(does(one, jobs.FOLLOWS_ADVANTAGE) for one in self.objectives)
        idle = ~batch.advantage.any(axis=1) if may_rest and "advantage" in batch else None
        return self.policy.layout(batch, whole_groups=whole, idle=idle)

    def measure(self, weights: Weights, batch: Batch, step: int) -> dict[str, float]:
        """The loss and its terms, with no update."""
        layout = self.layout(batch)
        logged = _measure(self, weights, layout.gather(batch), layout.ends, step)
        return {name: float(value) for name, value in logged.items()}

    def init(self, weights: Weights) -> Trainable:
        """Takes over the buffers of `weights`, and lays the optimiser's state out like them."""
        return self.policy.placement.make(self.descent.init, weights, donate_argnums=0)

    def update(self, trainable: Trainable, frozen: Weights, batch: Batch, step: int) -> Update:
        """Consumes the buffers of `trainable`."""
        return self.begin(trainable, frozen, batch, step)[1]()

    def begin(
        self, trainable: Trainable, frozen: Weights, batch: Batch, step: int
    ) -> tuple[Trainable, Callable[[], Update]]:
        """Sets the devices to an update. Gives the weights to be, and a way to wait for it."""
        layout = self.layout(batch)
        columns = layout.gather(batch)
        hosts.agree("the batch", *jax.tree.leaves(columns))
        done = self._guard(update, self, trainable, frozen, columns, layout.ends, step, wait=False)
        results = done[1:]

        def wait() -> Update:
            with memory.explained(self.to_fit):
                metrics = {name: float(value) for name, value in results[0].items()}
            real = np.arange(batch.mask.shape[1]) < batch.length[:, None]
            rested = real & ~layout.covered(batch)
            found = (layout.scatter(column, batch) for column in hosts.fetch(results[1:]))
            scores = (np.where(rested, np.nan, column) for column in found)
            return Update(done.trainable, metrics | {"padding": layout.padding(batch)}, *scores)

        return done.trainable, wait

    def gradient(
        self, weights: Weights, frozen: Weights, columns: Columns, ends: Any, step: Any
    ) -> tuple[Weights, dict[str, jax.Array], TokenStats]:
        """The gradient, logged terms and statistics of the micro-batches up to `ends`."""
        shape, placement = columns["mask"].shape, self.policy.placement
        names = [*TokenStats._fields, *["value", "value_error"] * bool(self.policy.value)]
        blank = dict.fromkeys(names, jnp.zeros(shape))

        def shares_given(outputs: Columns) -> dict[str, jax.Array]:
            batch = _as_batch(columns, outputs)
            shares = reducer.shares(self._terms(batch, step), batch.group)
            return {name: share.reshape(shape) for name, share in shares.items()}

        _refuse_moving_masks(shares_given, blank)
        shares = shares_given(blank)

        def loss(weights: Weights, index: Any, width: int) -> tuple[jax.Array, Any]:
            micro = micro_batch_of(columns, index, width)
            outputs = self.policy.outputs(frozen | weights, micro, self.temperature)
            batch = _as_batch(micro, outputs)
            own = {k: v.reshape(-1, width) for k, v in micro_batch_of(shares, index, width).items()}
            weight = batch.get("weight", 1.0)
            total, logged = reducer.reduce(self._terms(batch, step), own, weight)
            return total, (logged | {"loss": total}, as_stats(outputs))

        def accumulate(width: int, index: Any, carry: Any) -> Any:
            grads, (logged, stats) = jax.grad(loss, has_aux=True)(weights, index, width)
            sums = jax.tree.map(jnp.add, carry[:2], (placement.constrain(grads), logged))
            place = index, ..., slice(width)
            return *sums, jax.tree.map(lambda every, own: every.at[place].set(own), carry[2], stats)

        zeros = (
            placement.constrain(jax.tree.map(jnp.zeros_like, weights)),
            dict.fromkeys([*shares, "loss"], jnp.zeros(())),
        )
        carry: Any = *zeros, as_stats(blank)
        if shape[0] == 1:  # without the loop, XLA needs no second copy of the gradient
            return accumulate(shape[-1], 0, carry)
        for width, start, end in zip(ladder(shape[-1]), [0, *ends], ends, strict=False):
            carry = jax.lax.fori_loop(start, end, functools.partial(accumulate, width), carry)
        return carry

    @functools.cached_property
    def _guard(self) -> memory.Guard:
        return memory.Guard("An update", self.to_fit, self.policy.placement.mesh)

    def _terms(self, batch: Batch, step: Any) -> dict[str, Term]:
        terms: dict[str, Term] = {}
        for objective in self.objectives:
            own = objective.at(step)(batch)
            if not isinstance(own, dict) or not all(isinstance(t, Term) for t in own.values()):
                raise UserError(
                    f"The objective {objective.name} must return a dict of `Term`s, such as "
                    '{"mine": jaxrl.ops.Term(loss_of_each_token, batch.mask)}.'
                )
            if taken := set(own) & {*terms, "loss", "grad_norm", "padding"}:
                raise UserError(f"{objective.name} names a term {min(taken)!r}, which is taken.")
            terms |= own
        return terms


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    learner: Learner, trainable: Trainable, frozen: Weights, columns: Columns, ends: Any, step: Any
) -> Update:
    with learner.policy.tracing():
        grads, logged, stats = learner.gradient(trainable.weights, frozen, columns, ends, step)
    kept = learner.descent.apply(trainable, grads, step, logged["loss"])
    metrics = logged | {"grad_norm": optax.tree.norm(grads), "skipped_updates": kept.skipped[1] > 0}
    return Update(learner.policy.placement.constrain(kept), metrics, stats.logprob, stats.entropy)


@functools.partial(jax.jit, static_argnums=0)
def _measure(learner: Learner, weights: Weights, columns: Columns, ends: Any, step: Any) -> Any:
    with learner.policy.tracing():  # with nothing to differentiate, there is no backward pass
        return learner.gradient({}, weights, columns, ends, step)[1]


def _as_batch(columns: Columns, current: Columns) -> Batch:
    """What an objective sees: `[sequence, ...]` columns, with the model's current statistics."""
    axes = columns["mask"].ndim - 1
    # Unless they were scored beforehand, this is the only update on the batch, so old is current.
    old = {f"old_{name}": jax.lax.stop_gradient(stat) for name, stat in current.items()}
    merged = old | {k: v for k, v in columns.items() if k != "prompt"} | current
    return Batch({name: v.reshape(-1, *v.shape[axes:]) for name, v in merged.items()})


def _refuse_moving_masks(shares: Callable[[Columns], Any], blank: Columns) -> None:
    """A denominator that hung on the model's outputs would silently be computed from blanks."""
    traced, named = jax.make_jaxpr(shares, return_shape=True)(blank)
    moving = set(traced.jaxpr.invars)

    def moves(var: Any) -> bool:
        return isinstance(var, jax.extend.core.Var) and var in moving

    for equation in traced.jaxpr.eqns:
        if any(map(moves, equation.invars)):
            moving.update(equation.outvars)
    for name, var in zip(sorted(named), traced.jaxpr.outvars, strict=True):
        if moves(var):
            raise UserError(
                f"The mask of the term {name!r} depends on the model's outputs, but denominators "
                "are fixed before it runs. Multiply the term's values by that mask instead, or "
                "narrow `batch.mask` in a transform."
            )
