import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import schedules
from jaxrl.ops import divergences, surrogates

LOG_RATIO, ADVANTAGE = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
RATIO = np.exp(LOG_RATIO)


def test_clipped_is_the_minimum_of_two_terms():
    def loss(log_ratio):
        return surrogates.clipped(log_ratio, ADVANTAGE, low=0.2, high=0.28)

    values, cut = loss(LOG_RATIO)
    expected = -np.minimum(RATIO * ADVANTAGE, np.clip(RATIO, 0.8, 1.28) * ADVANTAGE)
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    gradient = jax.grad(lambda x: loss(x)[0].sum())(LOG_RATIO)
    np.testing.assert_allclose(gradient, -RATIO * ADVANTAGE * ~cut, rtol=1e-5)
    assert 0 < cut.mean() < 1


def test_a_capped_weight_keeps_every_gradient_and_is_not_differentiated():
    def loss(logprob):
        return surrogates.capped_weight(logprob, logprob + 3, ADVANTAGE, cap=2.0)[0].sum()

    expected = -np.minimum(RATIO, 2) * ADVANTAGE
    np.testing.assert_allclose(jax.grad(loss)(LOG_RATIO - 3), expected, rtol=1e-5)


def test_the_sequence_ratio_has_the_value_and_gradient_of_a_geometric_mean():
    x, mask = LOG_RATIO[:8].reshape(2, 4), np.array([[1, 1, 1, 0], [1, 1, 0, 0]], bool)

    def by_token(x):
        return (jnp.exp(surrogates.sequence_log_ratio(x, mask)) * mask / mask.sum(1)[:, None]).sum()

    def by_sequence(x):
        return jnp.exp(x[0, :3].mean()) + jnp.exp(x[1, :2].mean())

    for ours, theirs in zip(
        *(jax.value_and_grad(f)(x) for f in (by_token, by_sequence)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_kl_estimators_by_enumeration():
    logits, reference = jnp.array([0.3, -1.0, 0.8]), jax.nn.log_softmax(jnp.array([1.0, 0, -0.5]))

    def kl(a, b):
        return jnp.exp(a) @ (a - b)

    def expected(estimator):
        p = jax.nn.softmax(logits)
        return jax.value_and_grad(lambda z: p @ estimator(jax.nn.log_softmax(z) - reference))(
            logits
        )

    value, reverse = jax.value_and_grad(lambda z: kl(jax.nn.log_softmax(z), reference))(logits)
    forward = jax.grad(lambda z: kl(reference, jax.nn.log_softmax(z)))(logits)
    k1, k2, k3 = map(expected, (divergences.k1, divergences.k2, divergences.k3))
    np.testing.assert_allclose([k1[0], k3[0]], value, rtol=1e-5)
    np.testing.assert_allclose([k1[1], k2[1], k3[1]], [0 * reverse, reverse, forward], atol=1e-6)


def test_extreme_ratios_stay_finite():
    x = jnp.array([-200.0, 200.0])
    for fn in (
        lambda x: surrogates.clipped(x, -jnp.ones(2), low=0.2, high=0.2)[0],
        lambda x: surrogates.capped_weight(x, x, jnp.ones(2), cap=5.0)[0],
        divergences.k3,
    ):
        assert np.isfinite([fn(x), jax.grad(lambda x, fn=fn: fn(x).sum())(x)]).all()


@pytest.mark.parametrize(
    ("schedule", "quarter"), [(schedules.linear, 3.25), (schedules.cosine, 3.56066)]
)
def test_schedules(schedule, quarter):
    values = schedule(np.array([0, 3, 5, 11, 99]), peak=4.0, end=1.0, warmup=3, horizon=11)
    np.testing.assert_allclose(values, [1, 4, quarter, 1, 1], rtol=1e-5)
