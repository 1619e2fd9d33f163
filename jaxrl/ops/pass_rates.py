"""The chance that some of k samples succeeds."""

import chex
import numpy as np


def pass_at_k(success: np.ndarray, k: int) -> np.ndarray:
    """`[problem]`: the unbiased estimate from `[problem, sample]` flags, for `k <= sample`."""
    chex.assert_rank(success, 2)
    samples = success.shape[1]
    chex.assert_scalar_in(k, 1, samples)
    failures = samples - success.sum(axis=1, keepdims=True)
    drawn = np.arange(k)
    return 1 - np.prod(np.maximum(failures - drawn, 0) / (samples - drawn), axis=1)
