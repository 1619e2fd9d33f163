"""Dreamer's pieces against their formulas, and whole runs."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats
import toy_envs

import jaxrl
from jaxrl import envs, part
from jaxrl.control.agents.imaginative import Dream
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.models import latents, optimizers, value_heads
from jaxrl.models.world_models import layers
from jaxrl.models.world_models.state_space import Arrivals, Latent
from jaxrl.run.config import check

KEY = jax.random.key(0)


def smoke(**changes):
    config = jaxrl.load_config("control/dreamer:smoke")
    config.update(changes)
    return config


@pytest.fixture(scope="module")
def dreamer():
    own, rng = check(smoke()).experiment()._agent.update.__self__, np.random.default_rng(0)
    shapes = jax.eval_shape(own.init, KEY)
    return own, jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), shapes)


def test_an_episodes_last_and_first_observations_both_get_a_place():
    row = {"reward": [1.0, 2, 3, 4], "action": [1, 0, 1, 1], "first": [False, False, True, False]}
    row |= {"terminated": [False, True, False, False], "truncated": [False] * 4}
    row |= {"observation": [10, 11, 20, 21], "next_observation": [11, 12, 21, 22]}
    steps = Transition(**{name: jnp.array([values]) for name, values in row.items()})
    sample = Sequences.of(steps, np.array([[True, True, True, False]]), None, None)
    found = Arrivals.of(sample, Spaces(Box(0, 99, ()), Discrete(2)))
    assert found.observation[0].tolist() == [10, 11, 12, 20, 21]
    assert found.reward[0].tolist() == [0, 1, 2, 0, 3]
    assert found.action[0].tolist() == [[0, 0], [0, 1], [1, 0], [0, 0], [0, 1]]
    assert np.flatnonzero(found.terminated).tolist() == [2]
    assert np.flatnonzero(found.begins).tolist() == [0, 3] and found.mask.all()


def test_two_hot_values_start_at_zero_and_keep_any_mean():
    head, targets = value_heads.symexp_two_hot(), jnp.array([-3e4, -0.3, 0.0, 1e-3, 7.0, 2e6])
    assert (head.mean(jnp.zeros((1, 255))) == 0).all()
    slope = jax.grad(lambda logits: head.loss(logits, targets).sum())(jnp.zeros((6, 255)))
    weights = np.where(slope < 1 / 256, 1 / 255 - slope, 0)
    assert (np.count_nonzero(weights, axis=1) <= 2).all()
    np.testing.assert_allclose(head.mean(jnp.log(weights + 1e-38)), targets, rtol=1e-4, atol=1e-6)


def test_categorical_codes_have_their_chances_and_divergence():
    code, (q, p) = (
        latents.categorical(count=2, classes=3),
        np.random.default_rng(0).normal(size=(2, 6)),
    )
    chances = [0.99 * scipy.special.softmax(x.reshape(3, 2), axis=0) + 0.01 / 3 for x in (q, p)]
    drawn = code.sample(KEY, jnp.tile(q, (20_000, 1)))
    np.testing.assert_allclose(drawn.mean(0), chances[0].ravel(), atol=0.012)
    assert code.divergence(q, p) == pytest.approx(scipy.stats.entropy(*chances).sum(), rel=1e-5)


@pytest.mark.parametrize("columns", [3, 10, 40])
def test_the_convolution_for_cpus_equals_the_usual_one(columns):
    x, usual = np.random.default_rng(0).normal(size=(2, 6, columns, 3)), nn.Conv(4, (5, 5))
    weights = jax.jit(usual.init)(KEY, x)
    found, expected = (jax.jit(conv.apply)(weights, x) for conv in (layers.conv(4), usual))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_free_nats_apply_to_each_step():
    kl = jnp.array([[0.5, 3.0]])
    terms = latents.Terms(jnp.ones((1, 2, 4)), kl, kl, kl > 0)
    np.testing.assert_allclose(latents.reconstruction().loss((), terms, 0)[1], [[5.1, 7.3]])


def test_laprop_clips_then_scales_then_averages():
    optimizer, weights = optimizers.laprop(0.1, warmup=3), np.array([3.0, 4.0], np.float32)
    state, square, mean = optimizer.init(weights), 0, 0
    for count, gradient in enumerate(np.array([[30, -40], [0.1, 0.2], [1, 0]], np.float32), 1):
        change, state = optimizer.update(gradient, state, weights)
        gradient = gradient * min(1, 1.5 / np.linalg.norm(gradient))
        square = 0.999 * square + 0.001 * gradient**2
        mean = 0.9 * mean + 0.1 * gradient / np.sqrt(square / (1 - 0.999**count))
        np.testing.assert_allclose(change, -0.1 * count / 4 * mean / (1 - 0.9**count), rtol=1e-4)


def value_and_fit(own, state, features):
    outputs, slow = (
        own.critic.apply(w, features) for w in (state.critic.online.weights, state.critic.target)
    )

    def fit(target):
        early = outputs[: len(target)]
        return own.head.loss(early, target) + own.head.loss(
            early, own.head.mean(slow[: len(target)])
        )

    return np.asarray(own.head.mean(outputs), float), fit


def test_the_imagined_loss(dreamer):
    (own, state), rng = dreamer, np.random.default_rng(1)
    features, onward = rng.normal(size=(4, 5, 16)), rng.uniform(0.5, 1, (4, 5))
    dream = Dream(features, onward, rng.integers(0, 2, (3, 5)), rng.normal(0, 1e7, (3, 5)))
    value, fit = value_and_fit(own, state, features)
    returns = [value[-1]]
    for t in (2, 1, 0):
        returns.insert(
            0, dream.reward[t] + onward[t + 1] * (0.05 * value[t + 1] + 0.95 * returns[0])
        )
    returns = np.array(returns[:-1])
    low, high = 0.99 * state.percentiles + 0.01 * np.percentile(returns, [5, 95])
    logprobs = scipy.special.log_softmax(
        own.actor.apply(state.actor.weights, features[:-1]), axis=-1
    )
    taken = np.take_along_axis(logprobs, dream.action[..., None], -1)[..., 0]
    gain = (returns - value[:-1]) / (high - low) * taken - 3e-4 * (np.exp(logprobs) * logprobs).sum(
        -1
    )
    expected = (np.cumprod(onward[:-1], axis=0) * (fit(returns) - gain))[:, :4].mean()
    weights = state.actor.weights, state.critic.online.weights
    loss, target, *_ = jax.jit(own.imagined_loss)(state, *weights, dream, np.arange(5) < 4, 0)
    np.testing.assert_allclose(target, returns, rtol=1e-4)
    assert float(loss) == pytest.approx(float(expected), rel=1e-4)


def test_the_replayed_loss_stops_at_each_kind_of_end(dreamer):
    """Step 2 is a time limit, and step 4 terminates. The steps after them begin episodes."""
    (own, state), rng = dreamer, np.random.default_rng(2)
    (reward, boot), index = rng.normal(0, 9, (2, 7)), np.arange(7)[None]
    states, g = Latent(*rng.normal(size=(2, 1, 7, 8))), own.world.discount
    data = Arrivals(None, None, reward[None], index == 4, np.isin(index, (0, 3, 5)), index >= 0)
    cut = reward[2] + g * boot[2]
    targets = [
        reward[1] + g * (0.05 * boot[1] + 0.95 * cut),
        cut,
        0,
        reward[4],
        0,
        reward[6] + g * boot[6],
    ]
    each = value_and_fit(own, state, states.features[0])[1](np.array(targets))
    loss = jax.jit(own.replayed_loss)(state, state.critic.online.weights, states, data, boot)
    assert float(loss) == pytest.approx(np.asarray(each)[[0, 1, 3, 5]].sum() / 6, rel=1e-4)


@pytest.mark.parametrize(("scale", "millions"), [("size12m", 12), ("size200m", 200)])
def test_presets_have_about_the_authors_sizes(scale, millions):
    config = jaxrl.load_config(f"control/dreamer:{scale}")
    config.env = "pixel_pendulum"
    state = jax.eval_shape(check(config).experiment()._agent.init, KEY)
    weights = [state.model.networks.weights, state.actor.weights, state.critic.target]
    size = sum(leaf.size for leaf in jax.tree.leaves(weights))
    assert 0.75 < size / millions / 1e6 < 1.1


@pytest.mark.slow
def test_pictures_and_continuous_actions_train_and_reach_the_report(tmp_path):
    run = jaxrl.train(smoke(env=part(envs.pixel_pendulum, size=10)), tmp_path / "run")
    assert run.metrics[-1]["eval/forecast_error"] < run.metrics[0]["eval/forecast_error"]
    assert sum(len(axes.images) for axes in jaxrl.analysis.plot_imagined(run).axes) == 2 * 35
    page = jaxrl.analysis.report(jaxrl.analysis.compare(run), tmp_path / "report.html")
    assert "Imagined and real" in page.read_text()
    assert abs(run.policy(np.zeros((10, 10, 1), np.uint8))) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_it_learns_to_remember_at_any_scale_of_reward(scale):
    """Guessing scores 0.5. When it learns varies by thousands of steps, even with rounding."""
    config = jaxrl.load_config("control/dreamer")
    config.agent.update(horizon=5, model={"window": 8})
    rescaled = part(jaxrl.control.normalisers.rescaled_rewards, scale=scale)
    config.update(env=toy_envs.recall, normalise=[rescaled], warmup=100, eval_episodes=0)
    config.steps = 4500
    experiment = check(config).experiment()

    def returns(seed):
        state = experiment.init(jax.random.key(seed))
        for _ in range(config.steps // 300):
            state, metrics = experiment.advance(state, 300)
            yield metrics["train/return"]

    assert any(score > 0.9 for seed in range(5) for score in returns(seed))
