"""One update of each agent, against its formulas in NumPy on linear networks."""

import functools

import jax
import numpy as np
import optax
import pytest
import scipy.special
import scipy.stats

from jaxrl import part
from jaxrl.control import agents, critics, losses, minibatching, targets
from jaxrl.control.agent import Clock, Rollout
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.models import q_heads, torsos
from jaxrl.run import config, options
from jaxrl.run.parts import Slot

KEY, CLOCK = jax.random.key(0), Clock(np.float32(0), np.uint32(0))
LINEAR = functools.partial(torsos.mlp, widths=())
SGD = functools.partial(optax.sgd, learning_rate=1.0)
seeds = pytest.mark.parametrize("seed", range(3))


def build(fn, actions, **settings):
    slot, given = Slot(inputs=("spaces",)), part(fn, torso=LINEAR, optimizer=SGD, **settings)
    made = options.Checker({}, config.check).value(given, options.Spec(slot=slot), "agent")
    return made(Spaces(Box(-9, 9, (3,)), actions))


def scrambled(state, rng):
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), state)


def transitions(rng, shape, action):
    seen, reached = rng.normal(size=(2, *shape, 3))
    terminated, truncated = rng.random((2, *shape)) < 0.3
    return Transition(
        seen, action, rng.normal(size=shape), terminated, truncated, reached, truncated
    )


def sample(rng, action):
    steps = transitions(rng, (8, 1), action[:, None])
    whole = Sequences(steps, np.ones((8, 1), bool), rng.random(8), np.arange(8))
    return whole, jax.tree.map(lambda x: x[:, 0], steps)


def linear(weights, *inputs):
    layer = weights["head"]["params"]
    return (
        np.concatenate(inputs, axis=-1) @ np.asarray(layer["kernel"], float)
        + layer["bias"][..., None, :]
    )


def bias(weights):
    return np.asarray(weights["head"]["params"]["bias"])


@seeds
@pytest.mark.parametrize("extended", [False, True])
def test_dqn(seed, extended):
    rng = np.random.default_rng(seed)
    parts = {"head": q_heads.duelling, "bootstrap": targets.double_q} if extended else {}
    agent = build(agents.dqn, Discrete(4), max_grad_norm=None, target_every=2, **parts)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.integers(0, 4, 8))

    def q(weights, observation):
        value, rest = np.split(linear(weights, observation), [1], axis=1)
        return value + rest - rest.mean(1, keepdims=True) if extended else rest

    best = q(old.online.weights if extended else old.target, t.next_observation).argmax(1)
    target = t.reward + 0.99 * ~t.terminated * q(old.target, t.next_observation)[range(8), best]
    error = q(old.online.weights, t.observation)[range(8), t.action] - target
    new, metrics = agent.update(old, data, KEY, CLOCK)
    np.testing.assert_allclose(metrics["td_error"], np.abs(error), atol=1e-5)
    gradient = 2 * (data.weight * error) @ (np.eye(4)[t.action] - extended / 4) / 8
    np.testing.assert_allclose(
        (bias(old.online.weights) - bias(new.online.weights))[1:], gradient, atol=1e-5
    )
    np.testing.assert_array_equal(bias(new.target), bias(new.online.weights))
    between = agent.update(old, data, KEY, CLOCK._replace(update=np.uint32(1)))[0]
    np.testing.assert_array_equal(bias(between.target), bias(old.target))


def critic(**settings):
    return part(critics.ensemble, torso=LINEAR, optimizer=SGD, **settings)


def critic_errors(state, t, action, bonus=0):
    onward = linear(state.target, t.next_observation, action)[..., 0].min(0) + bonus
    target = t.reward + 0.99 * ~t.terminated * onward
    return linear(state.online.weights, t.observation, t.action)[..., 0] - target


@seeds
def test_td3(seed):
    rng = np.random.default_rng(seed)
    agent = build(agents.td3, Box(-1, 1, (2,)), critic=critic(), target_noise=0.4, target_rate=0.1)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.uniform(-1, 1, (8, 2)))
    new, metrics = agent.update(old, data, KEY, CLOCK)
    noise = np.clip(0.4 * jax.random.normal(jax.random.split(KEY)[0], (8, 2)), -0.5, 0.5)
    ahead = np.clip(np.tanh(linear(old.actor.target, t.next_observation)) + noise, -1, 1)
    error = critic_errors(old.critic, t, ahead)
    np.testing.assert_allclose(metrics["critic_loss"], error**2, atol=1e-4)
    moved = bias(old.critic.online.weights) - bias(new.critic.online.weights)
    np.testing.assert_allclose(moved[:, 0], 2 * error @ data.weight / 8, atol=1e-5)
    slope = np.asarray(new.critic.online.weights["head"]["params"]["kernel"])[0, 3:, 0]
    ascent = (slope / np.cosh(linear(old.actor.online.weights, t.observation)) ** 2).mean(0)
    np.testing.assert_allclose(
        bias(new.actor.online.weights) - bias(old.actor.online.weights), ascent, atol=1e-5
    )
    for before, after in zip(old, new, strict=True):
        expected = 0.9 * bias(before.target) + 0.1 * bias(after.online.weights)
        np.testing.assert_allclose(bias(after.target), expected, atol=1e-6)
    delayed = agent.update(old, data, KEY, CLOCK._replace(update=np.uint32(1)))[0]
    np.testing.assert_array_equal(
        bias(delayed.actor.online.weights), bias(old.actor.online.weights)
    )
    np.testing.assert_array_equal(bias(delayed.critic.target), bias(old.critic.target))


@seeds
@pytest.mark.parametrize("judged", ["min", "mean"])
def test_sac(seed, judged):
    rng, keys = np.random.default_rng(seed), jax.random.split(KEY, 3)
    agent = build(agents.sac, Box(-1, 1, (2,)), critic=critic(), actor_value=judged, actor_every=2)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.uniform(-1, 1, (8, 2)))
    new, metrics = agent.update(old, data, KEY, CLOCK)
    temperature = np.exp(old.log_temperature.weights)

    def draw(observation, key, nudge=0):
        mean, log_std = np.split(linear(old.actor.weights, observation) + nudge, 2, axis=1)
        std = np.exp(np.minimum(log_std, 2))
        raw = mean + std * np.asarray(jax.random.normal(key, (8, 2)))
        return np.tanh(raw), (
            scipy.stats.norm.logpdf(raw, mean, std) + 2 * np.log(np.cosh(raw))
        ).sum(1)

    def actor_loss(nudge):
        action, logprob = draw(t.observation, keys[2], nudge)
        q = linear(jax.device_get(new.critic.online.weights), t.observation, action)[..., 0]
        return (temperature * logprob - getattr(q, judged)(0)).mean()

    action, logprob = draw(t.next_observation, keys[0])
    error = critic_errors(old.critic, t, action, -temperature * logprob)
    np.testing.assert_allclose(metrics["critic_loss"], error**2, rtol=1e-3, atol=1e-4)
    gradient = [(actor_loss(step) - actor_loss(-step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(
        bias(old.actor.weights) - bias(new.actor.weights), gradient, atol=1e-3
    )
    shortfall = -2 + draw(t.observation, keys[2])[1].mean()
    np.testing.assert_allclose(
        new.log_temperature.weights - old.log_temperature.weights, shortfall, atol=1e-3
    )
    tracked = 0.995 * bias(old.critic.target) + 0.005 * bias(new.critic.online.weights)
    np.testing.assert_allclose(bias(new.critic.target), tracked, atol=1e-6)
    resting = agent.update(old, data, KEY, CLOCK._replace(update=np.uint32(1)))[0]
    np.testing.assert_array_equal(bias(resting.actor.weights), bias(old.actor.weights))


def test_an_ensembles_target_is_the_lowest_of_a_random_subset():
    rng = np.random.default_rng(0)
    agent = build(agents.td3, Box(-1, 1, (2,)), critic=critic(size=4), target_noise=0)
    state = jax.tree.map(np.zeros_like, agent.init(KEY))
    state.critic.target["head"]["params"]["bias"][:, 0] = [1, 2, 3, 4]
    state = jax.device_put(state)
    data, _ = sample(rng, np.zeros((8, 2)))
    data = data._replace(steps=data.steps._replace(reward=np.zeros((8, 1)), terminated=~data.mask))
    errors = jax.vmap(lambda key: agent.update(state, data, key, CLOCK)[1]["td_error"][0])
    lowest = np.round(errors(jax.random.split(KEY, 1200)) / 0.99).astype(int)
    np.testing.assert_allclose(np.bincount(lowest) / 1200, [0, 3 / 6, 2 / 6, 1 / 6], atol=0.05)


@seeds
@pytest.mark.parametrize("epochs", [1, 2])
def test_ppo(seed, epochs):
    rng = np.random.default_rng(seed)
    settings = {
        "epochs": epochs,
        "clip": 0.05,
        "minibatches": 1,
        "max_grad_norm": None,
        "entropy_weight": 0.3,
    }
    agent = build(agents.ppo, Discrete(4), trace_decay=0.7, **settings)
    old, t = scrambled(agent.init(KEY), rng), transitions(rng, (6, 2), rng.integers(0, 4, (6, 2)))
    value, onward = (
        linear(old.weights["critic"], x)[..., 0] for x in (t.observation, t.next_observation)
    )
    advantage = t.reward + 0.99 * onward * ~t.terminated - value
    for time in reversed(range(5)):
        advantage[time] += 0.99 * 0.7 * ~t.last[time] * advantage[time + 1]

    def objective(weights, nudge):
        before, now = (
            scipy.special.softmax(linear(w["actor"], t.observation) + x, -1)
            for w, x in ((old.weights, 0), (weights, nudge))
        )
        ratio = np.take_along_axis(now / before, t.action[..., None], -1)[..., 0]
        gain = np.minimum(*[ratio, ratio.clip(0.95, 1.05)] * scipy.stats.zscore(advantage, None))
        return (gain + 0.3 * scipy.stats.entropy(now, axis=-1)).mean()

    new, metrics = agent.update(old, Rollout(t, ((), ())), KEY, CLOCK)
    last = old.weights
    if epochs == 2:  # the second update starts where the first ended, with ratios that clip
        once = build(agents.ppo, Discrete(4), trace_decay=0.7, **settings | {"epochs": 1})
        last = jax.device_get(once.update(old, Rollout(t, ((), ())), KEY, CLOCK)[0].weights)
    ascent = [(objective(last, x) - objective(last, -x)) / 2e-5 for x in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(bias(new.weights["actor"]) - bias(last["actor"]), ascent, atol=1e-4)
    if epochs == 2:
        assert metrics["clip_fraction"][1] > 0
        return
    moved = bias(new.weights["critic"]) - bias(old.weights["critic"])
    np.testing.assert_allclose(moved, 0.25 * 2 * advantage.mean(), atol=1e-5)
    np.testing.assert_allclose(metrics["value_loss"], (advantage**2).mean(), rtol=1e-4)


@pytest.mark.parametrize("count", [6, 5000])
def test_each_epoch_visits_every_step_once_in_a_new_order(count):
    data, epochs = np.arange(count).reshape(2, -1), 6000 // count + 2
    seen = minibatching.passes(lambda s, _, x: (s, x), 0, (), jax.device_put(data), KEY, epochs, 2)
    orders = np.reshape(seen[1], (epochs, count))
    assert (np.sort(orders) == np.arange(count)).all()
    thirds = np.histogram2d(np.indices(orders.shape)[1].ravel(), orders.ravel(), 3)[0]
    np.testing.assert_allclose(thirds / orders.size, 1 / 9, atol=0.015)


def test_agents_work_as_plain_functions_with_their_defaults():
    spaces = Spaces(Box(-9, 9, (3,)), Box(-1, 1, (2,)))
    for agent in (agents.ppo(spaces), agents.sac(spaces), agents.td3(spaces)):
        assert jax.tree.leaves(jax.eval_shape(agent.init, KEY))


@seeds
def test_td3_bc(seed):
    rng = np.random.default_rng(seed)
    agent = build(agents.td3, Box(-1, 1, (2,)), critic=critic(), actor_loss=losses.near_data)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.uniform(-1, 1, (8, 2)))
    new, _ = agent.update(old, data, KEY, CLOCK)
    action = np.tanh(linear(old.actor.online.weights, t.observation))
    q = linear(new.critic.online.weights, t.observation, action)[0]
    slope = np.asarray(new.critic.online.weights["head"]["params"]["kernel"])[0, 3:, 0]
    ascent = (2.5 * slope / np.abs(q).mean() - (action - t.action)) * (1 - action**2)
    moved = bias(new.actor.online.weights) - bias(old.actor.online.weights)
    np.testing.assert_allclose(moved, ascent.mean(0), atol=1e-5)


@seeds
def test_iql(seed):
    rng = np.random.default_rng(seed)
    agent = build(agents.iql, Discrete(3), critic=critic(), max_weight=2.0)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.integers(0, 3, 8))
    new, metrics = agent.update(old, data, KEY, CLOCK)
    action = np.eye(3)[t.action]
    q = linear(old.critic.target, t.observation, action)[..., 0].min(0)
    gap = q - linear(old.value.weights, t.observation)[:, 0]
    moved = bias(new.value.weights) - bias(old.value.weights)
    np.testing.assert_allclose(moved, 2 * (abs(0.7 - (gap < 0)) * gap) @ data.weight / 8, atol=1e-5)
    now, onward = (linear(new.value.weights, x)[:, 0] for x in (t.observation, t.next_observation))
    weight = np.minimum(np.exp(3 * (q - now)), 2) * data.weight
    chances = scipy.special.softmax(linear(old.actor.weights, t.observation), axis=1)
    moved = bias(new.actor.weights) - bias(old.actor.weights)
    np.testing.assert_allclose(moved, weight @ (action - chances) / 8, atol=1e-5)
    values = linear(old.critic.online.weights, t.observation, action)[..., 0]
    error = values - t.reward - 0.99 * ~t.terminated * onward
    np.testing.assert_allclose(metrics["critic_loss"], error**2, atol=1e-4)


@pytest.mark.parametrize("calibrated", [False, True])
def test_cql(calibrated):
    rng, keys = np.random.default_rng(0), jax.random.split(KEY, 5)
    settings = {"samples": 4, "calibrated": calibrated, "target_gap": 0.8, "conservatism": 2.0}
    agent = build(agents.cql, Box(-1, 1, (2,)), critic=critic(), **settings)
    old, (data, t) = scrambled(agent.init(KEY), rng), sample(rng, rng.uniform(-1, 1, (8, 2)))
    data = data._replace(return_to_go=rng.normal(size=8))
    new, metrics = agent.update(old, data, KEY, CLOCK)

    def drawn(observation, key):
        mean, log_std = np.split(linear(old.actor.weights, observation.repeat(4, 0)), 2, axis=1)
        std = np.exp(log_std.clip(-20, 2))
        raw = mean + std * np.asarray(jax.random.normal(key, mean.shape))
        density = scipy.stats.norm.logpdf(raw, mean, std) + 2 * np.log(np.cosh(raw))
        return np.tanh(raw), density.sum(1)

    def q(weights, observation, action):
        return linear(weights, observation.repeat(len(action) // 8, 0), action)[..., 0]

    online, later = old.critic.online.weights, drawn(t.next_observation, keys[1])
    floor = data.return_to_go.repeat(4) if calibrated else -np.inf
    terms = [q(online, t.observation, Box(-1, 1, (2,)).sample(keys[2], 32)) + 2 * np.log(2)]
    for action, density in (drawn(t.observation, keys[0]), later):
        terms.append(np.maximum(q(online, t.observation, action), floor) - density)
    stored = q(online, t.observation, t.action)
    gap = scipy.special.logsumexp(np.reshape(terms, (3, 2, 8, 4)), axis=(0, 3)) - stored
    np.testing.assert_allclose(metrics["gap"], gap, atol=2e-4)
    onward = q(old.critic.target, t.next_observation, later[0]).min(0).reshape(8, 4).max(1)
    error = stored - t.reward - 0.99 * ~t.terminated * onward
    np.testing.assert_allclose(metrics["critic_loss"], error**2, atol=1e-4)
    rise = np.exp(old.multiplier.weights) * (gap.mean() - 0.8)
    np.testing.assert_allclose(new.multiplier.weights - old.multiplier.weights, rise, atol=1e-4)
