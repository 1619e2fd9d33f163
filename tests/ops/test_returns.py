import numpy as np
import pytest

from jaxrl.ops import returns
from jaxrl.ops.moments import Moments

seeds = pytest.mark.parametrize("seed", range(5))


@seeds
@pytest.mark.parametrize("decay", [0.0, 0.8, 1.0])
def test_gae_is_the_weighted_mean_of_n_step_returns(seed, decay):
    rng, discount = np.random.default_rng(seed), 0.9
    reward, value, next_value = rng.normal(size=(3, 4, 12))
    terminated, truncated = rng.random((2, 4, 12)) < 0.2
    ended = terminated | truncated
    next_value[:, :-1] = np.where(ended[:, :-1], next_value[:, :-1], value[:, 1:])
    found = returns.generalised_advantages(
        reward, value, next_value, terminated, truncated, discount=discount, trace_decay=decay
    )
    for row, start in np.ndindex(4, 12):
        end = next(t for t in range(start, 12) if ended[row, t] or t == 11)
        mixed = 0
        for n, last in enumerate(range(start, end + 1)):
            total = sum(discount**k * reward[row, start + k] for k in range(n + 1))
            total += 0 if terminated[row, last] else discount ** (n + 1) * next_value[row, last]
            mixed += decay**n * (1 if last == end else 1 - decay) * total
        assert found[row, start] == pytest.approx(mixed - value[row, start], abs=1e-5)


@seeds
def test_n_step_sums_its_mask_and_bootstraps_unless_that_ends_in_termination(seed):
    rng = np.random.default_rng(seed)
    reward, length = rng.normal(size=(20, 4)), rng.integers(1, 5, 20)
    terminated = (rng.random((20, 4)) < 0.5) & (np.arange(4) >= length[:, None] - 1)
    found = returns.n_step(reward, terminated, np.arange(4) < length[:, None], discount=0.9)
    for row, n in enumerate(length):
        total = sum(0.9**k * reward[row, k] for k in range(n))
        expected = total, 0 if terminated[row, n - 1] else 0.9**n, n - 1
        np.testing.assert_allclose([column[row] for column in found], expected, atol=1e-5)


@seeds
def test_running_moments_equal_those_of_all_the_data(seed):
    values, moments = np.random.default_rng(seed).normal(1000, 3, (50, 2)), Moments.empty((2,))
    for piece in np.split(values, [1, 2, 30]):
        moments = moments.add(piece)
    np.testing.assert_allclose(moments[1:], [values.mean(0), values.var(0)], rtol=1e-3)
