import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from jaxrl.models import value_heads
from jaxrl.ops import histograms
from jaxrl.ops.distributions import Categorical, Normal, TanhNormal

MEAN, LOG_STD, RAW = np.random.default_rng(0).normal(0, 0.7, (3, 6, 2)).astype(np.float32)
REFERENCE = scipy.stats.norm(MEAN, np.exp(LOG_STD))


def test_normal_and_categorical_match_scipy():
    normal, p = Normal(MEAN, LOG_STD), scipy.special.softmax(MEAN, axis=1)
    np.testing.assert_allclose(normal.logprob(RAW), REFERENCE.logpdf(RAW).sum(1), rtol=1e-5)
    np.testing.assert_allclose(normal.entropy(), REFERENCE.entropy().sum(1), rtol=1e-5)
    np.testing.assert_allclose(
        Categorical(MEAN).logprob(np.ones(6, int)), np.log(p[:, 1]), rtol=1e-5
    )
    np.testing.assert_allclose(
        Categorical(MEAN).entropy(), scipy.stats.entropy(p, axis=1), rtol=1e-5
    )


def test_the_squashed_density_is_the_slope_of_its_distribution_function():
    action, logprob = TanhNormal(MEAN, LOG_STD - 1).sample_with_logprob(jax.random.key(0))
    below = scipy.stats.norm(MEAN, np.exp(LOG_STD - 1)).cdf
    ends = [below(np.arctanh(np.asarray(action, float) + shift)) for shift in (-1e-6, 1e-6)]
    expected = np.log((ends[1] - ends[0]) / 2e-6).sum(1)
    np.testing.assert_allclose(logprob, expected, atol=1e-3)
    np.testing.assert_allclose(TanhNormal(MEAN, LOG_STD - 1).logprob(action), expected, atol=1e-3)


@pytest.mark.parametrize("mean", [-200.0, 0.0, 30.0])
def test_squashed_logprobs_and_gradients_are_finite_at_saturation(mean):
    def both(parameters):
        policy = TanhNormal(*parameters)
        on_bounds = policy.logprob(jnp.array([-1.0, 1.0]))
        return policy.sample_with_logprob(jax.random.key(0))[1] + on_bounds

    value, gradient = jax.value_and_grad(both)(jnp.array([[mean, mean], [0, 2]]))
    assert np.isfinite([value, *gradient.ravel()]).all()


TARGETS = np.array([-1e9, -2, -0.3, 0, 1.26, 3, 50], np.float32)


def test_two_hot_keeps_the_mean_of_the_clipped_target():
    atoms = jnp.linspace(-2, 3, 11)
    weights = np.asarray(histograms.two_hot(TARGETS, atoms))
    np.testing.assert_allclose(weights @ atoms, TARGETS.clip(-2, 3), atol=1e-6)
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-6)
    assert (weights > 1e-6).sum(1).max() == 2


def test_hl_gauss_is_the_cross_entropy_with_a_truncated_normal():
    logits, centre = np.random.default_rng(0).normal(size=(7, 10)), TARGETS.clip(-2, 3)[:, None]
    normal = scipy.stats.truncnorm((-2 - centre) / 0.375, (3 - centre) / 0.375, centre, 0.375)
    expected = -(
        np.diff(normal.cdf(np.linspace(-2, 3, 11))) * scipy.special.log_softmax(logits, 1)
    ).sum(1)
    head = value_heads.hl_gauss(low=-2, high=3, bins=10)
    np.testing.assert_allclose(head.loss(logits, TARGETS), expected, rtol=1e-5)
    np.testing.assert_allclose(head.mean(99 * np.eye(10)), np.arange(-1.75, 3, 0.5), atol=1e-5)
