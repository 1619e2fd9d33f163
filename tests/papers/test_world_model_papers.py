import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
import toy_envs

import jaxrl
from jaxrl import UserError, analysis, envs, part
from jaxrl.data.transitions import Transition
from jaxrl.models import latents
from jaxrl.models.world_models.state_space import Arrivals
from jaxrl.papers import repo, wmar
from jaxrl.run.config import check
from jaxrl.run.parts import Part

KEY = jax.random.key(0)


def filled(replay, key, rollouts, length):
    """A step's reward is 100 times its row, plus its copy. Episodes last five steps."""

    def rollout(index):
        row = (length * index + jnp.arange(length))[:, None] + jnp.zeros(2, int)
        name, no = 100.0 * row + jnp.arange(2), row < 0
        return Transition(name, name, name, no, no, name, row % 5 == 0)

    def add(index, buffer):
        return replay.add(buffer, rollout(index), jax.random.fold_in(key, index))

    return jax.lax.fori_loop(0, rollouts, add, replay.init(rollout(0)))


def test_every_chunk_is_as_likely_to_survive_in_the_reservoir():
    replay = wmar.augmented(2, capacity=40, chunk=4)
    kept = jax.vmap(lambda key: filled(replay, key, 16, 3).kept)(jax.random.split(KEY, 1000))
    names = np.asarray(kept.steps.reward, int)
    assert (np.diff(names, axis=2) == 100).all() and (np.diff(np.sort(names[..., 0])) > 0).all()
    counts = np.unique(names[..., 0], return_counts=True)[1]
    assert len(counts) == 24 and scipy.stats.chisquare(counts).pvalue > 0.01


def test_a_batch_comes_whole_from_either_half_and_never_passes_what_is_written():
    replay = wmar.augmented(2, capacity=40, chunk=4)
    buffer = filled(replay, KEY, 17, 3)
    drawn = jax.vmap(lambda key: replay.sample(buffer, key, 8, 4, 0))(jax.random.split(KEY, 400))
    names, old = np.asarray(drawn.steps.reward), np.asarray(drawn.start) >= 20
    assert (old.all(axis=1) | ~old.any(axis=1)).all() and 0.42 < old.mean() < 0.58
    assert names[~old, 0].min() == 4100 and names[old].min() < 3000
    assert (np.diff(names)[drawn.written[..., 1:]] == 100).all()
    episode = names // 500
    np.testing.assert_array_equal(drawn.mask, drawn.written & (episode == episode[..., :1]))


def test_a_sequence_trains_on_each_task_in_turn_and_scores_them_all(tmp_path):
    tasks = [part(toy_envs.counter, max_steps=steps) for steps in (2, 5)]
    config = toy_envs.config("ppo", part(envs.sequence, tasks=tasks, steps_each=256), steps=768)
    config.update(eval_episodes=2, eval_every=128, log_every=128)
    run = jaxrl.train(config, tmp_path)
    assert [line["train/return"] for line in run.metrics[2::2]] == [2, 5, 2]
    curves = analysis.task_curves(run)
    assert curves.steps_each == 256 and curves.scores.tolist() == [[[2, 5]] * 7]


def test_forgetting_and_transfer_on_made_up_curves():
    first, second = [0, 0.2, 0.8, 1.0, 0.7, 0.5, 0.3], [0, 0, 0, 0, 0.6, 0.7, 0.8]
    curves = analysis.TaskCurves(10 * np.arange(7), np.array([first, second]).T[None], 30)
    np.testing.assert_allclose(analysis.forgetting(curves, last=2), [[0.9 - 0.4, 0]], atol=1e-12)

    def alone(*seeds):
        return analysis.TaskCurves(10 * np.arange(4), np.array(seeds)[..., None], 30)

    others = [alone(first[:4]), alone([0, 0.1, 0.2, 0.3], [0, 0.5, 0.6, 0.7])]
    np.testing.assert_allclose(analysis.forward_transfer(curves, others), [0, 0.5], atol=1e-12)
    assert np.isnan(analysis.forward_transfer(curves, [None, alone([0, 1, 1, 1])])).all()
    with pytest.raises(UserError, match="Task 1 trains from step 40 to 80"):
        analysis.forgetting(curves._replace(steps_each=40))


@pytest.mark.parametrize("kl", [1.0, 7.0])
def test_repos_price_follows_the_excess_and_splits_the_gradient(kl):
    sgd = functools.partial(optax.sgd, learning_rate=0.1)
    objective, both = repo.bottleneck(initial_price=2.0, optimizer=sgd), jnp.full((2, 1, 1), kl)

    def loss(both):
        terms = latents.Terms(jnp.zeros((1, 1, 3)), *both, np.ones((1, 1), bool))
        state, total, _ = objective.loss(objective.init(), terms, 0)
        return total.sum(), state

    slopes, state = jax.grad(loss, has_aux=True)(both)
    np.testing.assert_allclose(slopes.ravel(), [2 * 5 / 6, 2 / 6], rtol=1e-6)
    assert state.weights == pytest.approx(np.log(2) + 0.1 * (kl - 3))


@pytest.mark.parametrize(("arm", "reaches"), [("RePo", False), ("Dreamer", True)])
def test_only_dreamers_decoder_shapes_its_encoder(arm, reaches):
    made = check(jaxrl.configs.load_claim("repo:smoke").arms[arm]).experiment()
    world, rng = made.agent.options["model"](made._spaces), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), jax.eval_shape(world.init, KEY)
    )
    flags = np.zeros((2, 3), bool)
    data = Arrivals(
        rng.normal(size=(2, 3, 11)), np.zeros((2, 3, 1)), 0.0 * flags, flags, flags, ~flags
    )

    def error(weights):
        return world.study(weights, params.objective, data, KEY, 0)[1].metrics["distractor_error"]

    slopes = jax.jit(jax.grad(error))(params.networks.weights)
    assert optax.tree.norm(slopes["decoder"]) > 0
    assert (optax.tree.norm(slopes["encoder"]) > 0) == reaches


def test_distractors_leave_the_task_as_it_is():
    plain, env = (
        envs.pendulum(),
        repo.distracted(env=Part(envs.pendulum), size=4000, persistence=0.6),
    )
    state, seen = env.reset(KEY, env.params)
    moved, same = (
        e.step(jax.random.key(1), s, jnp.ones(1), e.params)
        for e, s in ((env, state), (plain, state[0]))
    )
    assert moved.reward == same.reward and (moved.observation[:3] == same.observation).all()
    np.testing.assert_allclose(
        np.cov(seen[3:], moved.observation[3:]), [[1, 0.6], [0.6, 1]], atol=0.07
    )
