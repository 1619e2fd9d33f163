import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import toy_envs

import jaxrl
from jaxrl import UserError
from jaxrl.control import losses
from jaxrl.data import Episode
from jaxrl.envs.spaces import Box, Spaces
from jaxrl.papers import dual_rl, ssorl, trajectory_weighting
from jaxrl.run.config import check
from jaxrl.run.parts import Part

SPACES = Spaces(Box(-99, 99, (1,)), Box(-2, 2, (1,)))
Q = np.random.default_rng(0).normal(0, 3, 2001)


def best_value(loss):
    slope = jax.jit(jax.grad(lambda value: loss(Q - value).mean()))
    return scipy.optimize.brentq(slope, Q.min() - 1, Q.max() + 1)


def test_each_value_loss_finds_its_statistic():
    soft = 2 * (scipy.special.logsumexp(Q / 2) - np.log(len(Q)))
    assert best_value(functools.partial(dual_rl.gumbel, cap=99.0)) == pytest.approx(soft, abs=1e-3)
    assert best_value(dual_rl.total_variation) == pytest.approx(np.quantile(Q, 0.75), abs=1e-2)
    assert best_value(losses.expectile) == pytest.approx(scipy.stats.expectile(Q, 0.7), abs=1e-3)
    gap = Q - best_value(dual_rl.chi_squared)
    assert ((gap > 0) * (1 + gap / 2)).mean() == pytest.approx(0.3 / 0.7, abs=1e-3)


def test_chi_squared_is_the_papers_until_that_turns_upward():
    gap = jnp.linspace(-4, 9)
    paper = 0.7 * jnp.maximum(gap + gap**2 / 4, 0) - 0.3 * gap
    np.testing.assert_allclose(dual_rl.chi_squared(gap), paper, atol=1e-5)
    assert np.isfinite(dual_rl.gumbel(jnp.array([-1e6, 1e6]))).all()


def earning(*pairs):
    def one(start, reward):
        return Episode(
            observation=np.full((3, 1), start), action=np.zeros((2, 1)), reward=[reward, 0]
        )

    return lambda spaces: [one(*pair) for pair in pairs]


def weights(weighting, dataset):
    return [one.weight for one in weighting(SPACES, dataset=dataset)]


def test_weights_follow_the_scaled_return_or_what_the_start_does_not_explain():
    dataset = earning((0, 0), (0, 2), (1, 8), (1, 10))
    by_return = np.exp(np.array([0, 0.2, 0.8, 1]) / 0.1 - 10)
    np.testing.assert_allclose(weights(trajectory_weighting.by_return, dataset), by_return)
    by_advantage = np.exp([-10, 0, -10, 0])
    np.testing.assert_allclose(weights(trajectory_weighting.by_advantage, dataset), by_advantage)


def test_equal_scores_leave_the_data_uniform():
    assert weights(trajectory_weighting.by_return, earning((0, 3), (1, 3))) == [1, 1]
    explained = earning((0.1, 1), (0.2, 2), (0.7, 7))
    assert weights(trajectory_weighting.by_advantage, explained) == [1, 1, 1]


def walks(spaces):
    for seed in range(40):
        action = np.random.default_rng(seed).uniform(-2, 2, (10 + seed % 3, 1))
        seen = seed / 10 + np.r_[0, np.cumsum(action) / 10][:, None]
        yield Episode(observation=seen, action=action, reward=np.full(len(action), seed**2))


def test_missing_actions_are_inferred_from_a_poor_few():
    partly = functools.partial(ssorl.partly_labelled, dataset=walks, share=0.25)
    labelled = [index for index, one in enumerate(partly(SPACES)) if one.action is not None]
    assert len(labelled) == 10 and max(labelled) < 22
    small = {"torso": toy_envs.SMALL, "optimizer": Part(optax.adam, {"learning_rate": 1e-2})}
    found = ssorl.inferred_actions(SPACES, dataset=partly, rounds=5, **small)
    for index, (one, true) in enumerate(zip(found, walks(SPACES), strict=True)):
        assert one.notes["inferred"] == (index not in labelled)
        assert abs(one.action - true.action).mean() < (1e-6 if index in labelled else 0.25)
    with pytest.raises(UserError, match="at least 10 steps"):
        next(ssorl.inferred_actions(SPACES, dataset=functools.partial(partly, share=0)))


def test_the_half_routes_never_join_the_start_to_the_goal():
    made = check(jaxrl.load_config("papers/iql")).experiment()
    episodes = list(made.dataset(made._spaces))
    from_start = [one.observation[0, 1] < -0.5 for one in episodes]
    assert sum(from_start) == 160 and [not one.terminated for one in episodes] == from_start


def test_wsrl_warms_up_with_its_own_policy_and_learns_nothing_meanwhile():
    config = jaxrl.load_config("papers/wsrl:smoke")
    config.update(start=None, normalise=[])
    made = check(config).experiment()
    arrays = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), made._shapes["agent"])
    arrays.actor.weights["head"]["params"]["bias"] = jnp.array([9.0, -9.0])
    act = made._explore({"agent": arrays, "normalisers": {}}, 0.0)
    np.testing.assert_allclose(act((), jnp.zeros((1, 3)), jax.random.key(0))[1], [[1]], atol=1e-3)
    turn = jaxrl.control.experiment.Turn(0, 0.0, 0, None)
    assert made._once_warm(4, turn) == 0 and made._once_warm(4, turn._replace(step=8.0)) == 4
