"""Random episodes, and a comparison that misses nothing."""

import itertools

import numpy as np

from jaxrl.data import Episode

KINDS = {
    "vectors": ((3,), np.float32, (2,)),
    "doubles": ((3,), np.float64, (1,)),
    "pictures": ((4, 5, 3), np.uint8, None),
    "flags": ((2, 2), bool, None),
}


def made(kind="vectors", seed=0):
    """Every pair of end flags, at one step and at several. Zeros at the end tempt a codec."""
    (shape, dtype, action), rng = KINDS[kind], np.random.default_rng(seed)
    ends, episodes = [(True, False), (False, True), (True, True)], []
    for length, (terminated, truncated) in itertools.product((1, 7), ends):
        seen = (rng.uniform(0, 255, (length + 1, *shape)) * (rng.random(shape) < 0.7)).astype(dtype)
        seen.reshape(length + 1, -1)[:, -1] = 0
        acted = rng.uniform(-1, 1, (length, *action)) if action else rng.integers(0, 2, length)
        episodes.append(
            Episode(
                observation=seen,
                action=acted.astype(np.float32) if action else acted,
                reward=rng.normal(size=length).astype(np.float32),
                terminated=terminated,
                truncated=truncated,
            )
        )
    return episodes


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one.observation, other.observation, strict=True)
        for name in ("action", "reward", "terminated", "truncated"):
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
