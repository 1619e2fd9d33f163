"""POISE, from Your Language Model is Its Own Critic, arXiv 2605.07579."""

from typing import Any

import numpy as np
from scipy import linalg

from jaxrl.language import Batch, Context, advantages, needs
from jaxrl.language.diagnostics import mean
from jaxrl.run.parts import Count, Fraction, Positive

__all__ = ["probed"]


@needs("old_entropy", group_size=2)
@advantages.sets_advantage
def probed(
    state: Any,
    batch: Batch,
    context: Context,
    *,
    depth: Fraction = 0.5,
    last: Count = 10,
    ridge: Positive = 0.01,
    capacity: Count = 2048,
) -> tuple[Any, Batch]:
    """The return less what a linear probe expects, from the hidden states of the group's others.

    The probe is fitted on the latest `capacity` samples of earlier batches. A sample's own
    features or return never enter its baseline, so the gradient has no bias.
    """
    total, features = advantages.returns_of(batch), _features(batch, context, last, depth)
    scored, rows = ~np.isnan(total), np.arange(len(total))
    others = (batch.group[:, None] == batch.group) & (rows[:, None] != rows) & scored
    shares, usable = (
        others / np.maximum(others.sum(axis=1, keepdims=True), 1),
        scored & others.any(1),
    )
    targets = shares @ np.nan_to_num(total)
    state = state or (features[:0], targets[:0])
    baseline = shares @ _predict(state, features, ridge) if len(state[1]) else targets
    context.log("probe_gain", mean((total - targets) ** 2 - (total - baseline) ** 2))
    pairs = zip(state, (features, targets), strict=True)
    state = tuple(np.concatenate([old, new[usable]])[-capacity:] for old, new in pairs)
    return state, advantages.on_tokens(batch, ((total - baseline) * usable)[:, None])


def _features(batch: Batch, context: Context, last: int, depth: float) -> np.ndarray:
    """`[sequence, feature]`. The `last` tokens stand for the answer, and the rest for reasoning."""
    hidden = context.features(batch, last=last, depth=depth).reshape(len(batch.group), -1)
    late = np.arange(batch.mask.shape[1]) >= batch.length[:, None] - last
    spans = advantages.drawn(batch) & np.stack([late | ~late, ~late, late])
    entropy = (spans * batch.old_entropy).sum(axis=2) / np.maximum(spans.sum(axis=2), 1)
    return np.c_[hidden, entropy.T].astype(np.float32)


def _predict(state: Any, asked: np.ndarray, ridge: float) -> np.ndarray:
    """Ridge regression on standardised features, clipped to the range of the targets."""
    known, targets = state
    centre, scale = known.mean(axis=0, dtype=float), known.std(axis=0, dtype=float) + 1e-6
    unit = (known - centre) / scale
    gram = unit.T @ unit / len(unit) + ridge * np.eye(len(centre))
    weights = linalg.solve(gram, unit.T @ targets / len(unit), assume_a="pos")
    return ((asked - centre) / scale @ weights + targets.mean()).clip(targets.min(), targets.max())
