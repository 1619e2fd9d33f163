import itertools

import numpy as np
import pytest

from jaxrl.ops import baselines, returns
from jaxrl.ops.pass_rates import pass_at_k


@pytest.mark.parametrize("value", [0.35, 0.1, 1e-9, -7.7, 12345.678])
@pytest.mark.parametrize("size", [3, 7, 8])
def test_equal_rewards_give_exactly_zero(value, size):
    reward, group = np.full(size, value, np.float32), np.zeros(size, int)
    for fn in (baselines.centre, baselines.deviation, baselines.leave_one_out):
        assert not np.any(fn(reward, group))
    assert not np.any(baselines.whiten(reward, np.ones(size, bool)))


@pytest.mark.parametrize("seed", range(5))
def test_statistics_match_numpy_on_ragged_groups_with_unscored_samples(seed):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat([0, 1, 2], [4, 5, 7]))
    reward = rng.normal(size=16).astype(np.float32)
    reward[rng.choice(16, 2, replace=False)] = np.nan
    centred, spread = baselines.centre(reward, group), baselines.deviation(reward, group)
    left_out = baselines.leave_one_out(reward, group)
    for i in range(16):
        if np.isnan(reward[i]):
            assert centred[i] == left_out[i] == 0
            continue
        peers = reward[group == group[i]]
        others = reward[(group == group[i]) & (np.arange(16) != i)]
        assert centred[i] == pytest.approx(reward[i] - np.nanmean(peers), abs=1e-5)
        assert spread[i] == pytest.approx(np.nanstd(peers, ddof=1), abs=1e-5)
        assert left_out[i] == pytest.approx(reward[i] - np.nanmean(others), abs=1e-5)


def test_leave_one_out_stays_bounded_when_the_others_are_equal_or_missing():
    reward = np.array([1, 0.35, 0.35, 0.35, 5, np.nan], np.float32)
    advantage = baselines.leave_one_out(reward, np.array([0, 0, 0, 0, 1, 1]))
    np.testing.assert_allclose(advantage, [0.65, *[-0.65 / 3] * 3, 0, 0], atol=1e-6)


def test_leave_one_out_gives_the_true_gradient_in_expectation():
    p, reward = np.array([0.5, 0.3, 0.2]), np.array([0.0, 1.0, 3.0])
    expected = np.zeros(3)
    for actions in map(np.array, itertools.product(range(3), repeat=3)):
        advantage = np.asarray(baselines.leave_one_out(reward[actions], np.zeros(3, int)))
        expected += p[actions].prod() * advantage @ (np.eye(3)[actions] - p) / 3
    np.testing.assert_allclose(expected, p * (reward - p @ reward), atol=1e-6)


def test_reward_to_go():
    total = returns.reward_to_go(np.array([[1.0, 2.0, 4.0]]), np.array([[0.5, 0.25, 0.9]]))
    np.testing.assert_allclose(total, [[2.5, 3, 4]])


@pytest.mark.parametrize("k", range(1, 7))
def test_pass_at_k_is_the_mean_over_all_subsets(k):
    success = np.arange(6) < np.arange(7)[:, None]
    subsets = [np.mean([any(s) for s in itertools.combinations(row, k)]) for row in success]
    np.testing.assert_allclose(pass_at_k(success, k), subsets)
