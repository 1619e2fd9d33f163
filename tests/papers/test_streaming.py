"""The streaming agents against their recursions in NumPy, on linear networks."""

import functools

import jax
import numpy as np
import pytest
import scipy.special
import toy_envs

import jaxrl
from jaxrl.control.agent import Clock, Rollout
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.models import torsos
from jaxrl.papers import streaming

KEY, CLOCK = jax.random.key(0), Clock(np.float32(0), np.uint32(0))
LINEAR, SPACES = functools.partial(torsos.mlp, widths=()), Spaces(Box(-9, 9, (3,)), Discrete(2))


def matrix(traced):
    own = traced.learner.weights["head"]["params"]
    return np.r_[own["kernel"], own["bias"][None]].astype(float)


def stream(agent):
    """Random steps, with a 1 after each observation, and the agent's state after each."""
    rng, state, update = np.random.default_rng(0), agent.init(KEY), jax.jit(agent.update)
    for _ in range(40):
        seen, reached = rng.normal(size=(2, 3))
        ends = rng.random(2) < 0.1
        step = Transition(seen, rng.integers(2), rng.normal(0, 2), *ends, reached, False)
        rollout = Rollout(jax.tree.map(lambda x: np.array([[x]]), step), ())
        state, _ = update(state, rollout, KEY, CLOCK)
        yield step, np.append(seen, 1), np.append(reached, 1), state


def bounded(error, trace, kappa):
    return error * trace / max(kappa * max(abs(error), 1) * abs(trace).sum(), 1)


def test_stream_q():
    agent = streaming.stream_q(SPACES, torso=LINEAR)
    weights, trace = matrix(agent.init(KEY)), 0
    for step, x, onward, state in stream(agent):
        q = x @ weights
        error = step.reward + 0.99 * (not step.terminated) * max(onward @ weights) - q[step.action]
        trace = 0.99 * 0.8 * trace + np.outer(x, np.eye(2)[step.action])
        weights += bounded(error, trace, 2)
        trace *= not step.last and q.argmax() == step.action
        np.testing.assert_allclose(matrix(state), weights, atol=1e-4)


def test_stream_ac():
    agent = streaming.stream_ac(SPACES, torso=LINEAR, entropy_weight=0.5)
    (actor, critic), traces = (matrix(agent.init(KEY)[k]) for k in ("actor", "critic")), [0, 0]
    for step, x, onward, state in stream(agent):
        [error] = step.reward + (0.99 * (not step.terminated) * onward - x) @ critic
        p = scipy.special.softmax(x @ actor)
        spread = -p * (np.log(p) - p @ np.log(p))
        slopes = np.outer(x, np.eye(2)[step.action] - p + 0.5 * np.sign(error) * spread), x[:, None]
        traces = [0.99 * 0.8 * old + new for old, new in zip(traces, slopes, strict=True)]
        actor, critic = actor + bounded(error, traces[0], 3), critic + bounded(error, traces[1], 2)
        traces = [trace * (not step.last) for trace in traces]
        np.testing.assert_allclose(matrix(state["actor"]), actor, atol=1e-4)
        np.testing.assert_allclose(matrix(state["critic"]), critic, atol=1e-4)


@pytest.mark.parametrize(("size", "moved"), [(0.1, -0.1), (50.0, -0.25)])
def test_obgd_alone_is_sgd_until_its_bound(size, moved):
    optimizer, grads = streaming.obgd(), np.full(2, size)
    np.testing.assert_allclose(optimizer.update(grads, optimizer.init(grads))[0], moved, rtol=1e-6)


@pytest.mark.parametrize(("inputs", "kept"), [(4, 1), (32, 3)])
def test_a_sparse_unit_starts_with_few_inputs_but_never_none(inputs, kept):
    kernel = streaming.sparse().init(KEY, np.ones((1, inputs)))["params"]["Dense_0"]["kernel"]
    assert ((kernel != 0).sum(axis=0) == kept).all() and abs(kernel).max() <= inputs**-0.5
    assert len({*abs(kernel).argmax(axis=0).tolist()}) > 3


def test_stream_ac_learns_continuous_actions_and_needs_one_stream(tmp_path):
    config = jaxrl.load_config("papers/stream_ac:smoke")
    config.update(env=toy_envs.archery, normalise=[], eval_episodes=1)
    experiment, state, _ = toy_envs.trained(config, 5000)
    assert experiment.evaluate(state, KEY)["eval/return"] > -0.3  # it starts at -1.25
    config.num_envs = 2
    with pytest.raises(jaxrl.UserError, match=r"config\.num_envs=1"):
        jaxrl.train(config, tmp_path)
