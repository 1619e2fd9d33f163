"""The pinpad, bandits, and environments made from others."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
import scipy.sparse.csgraph

from jaxrl import UserError, envs, part
from jaxrl.envs.vector import DeviceVector

KEY = jax.random.key(0)
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def played(env, policy, steps, copies=64):
    """`policy(key, state)` is one copy's. Gives `[time, copy]` positions, actions and results."""
    vector = DeviceVector(env, copies)

    def one(position, key):
        action = jax.vmap(policy)(jax.random.split(key, copies), position.state[0])
        onward, result = vector.step(jax.random.fold_in(key, copies), 0, position, action)
        return onward, (position, action, result)

    return jax.device_get(jax.lax.scan(one, vector.reset(KEY, 0), jax.random.split(KEY, steps))[1])


def places(planes):
    return np.array([np.argwhere(plane)[0] for plane in np.moveaxis(planes, -1, 0)])


def test_the_pinpads_expert_always_wins_by_a_shortest_way():
    env = envs.pinpad(layouts=500)
    at, _, result = played(env, lambda k, s: env.expert(k, s, env.params)[0], 100, 16)
    assert at.observation[0, 0].size == 637 and len(np.unique(env.params, axis=0)) == 16
    assert set((np.diff(env.params[:, :3]) % 4).ravel().tolist()) == {2, 3}
    assert (result.terminated == (result.reward == 1)).all() and not result.truncated.any()
    cells = np.array([*np.ndindex(7, 7)])
    beside = abs(cells[:, None] - cells).sum(axis=2) == 1
    for copy in range(16):
        *things, agent = places(at.observation[0, copy]) @ [7, 1]
        order = np.asarray(env.params[at.state[0].order[0, copy], :3])
        stops, length = [agent, *(things[2 * g + i] for g in order for i in (0, 1))], 0
        for start, end in itertools.pairwise(stops):
            free = ~np.isin(np.arange(49), list(set(things) - {start, end}))
            length += scipy.sparse.csgraph.shortest_path(beside & free & free[:, None])[start, end]
        assert result.terminated[:, copy].argmax() + 1 == length


def test_a_pinpad_ends_at_a_wrong_colour_and_its_walls_block():
    env = envs.pinpad(size=5, colours_each=1, walls=3, orders=[[2]], layouts=99)
    at, action, result = played(env, lambda k, s: jax.random.randint(k, (), 0, 4), 8)
    for index in np.ndindex(action.shape):
        *things, agent = map(tuple, places(at.observation[index]))
        ahead = tuple(np.clip(agent + MOVES[action[index]], 0, 4))
        ahead = agent if ahead in things[4:] else ahead
        assert tuple(places(result.next_observation[index])[-1]) == ahead
        assert result.terminated[index] == (ahead in things[:4])
        assert result.reward[index] == (ahead == things[2])


def test_the_relative_pinpad_shows_the_same_room():
    whole, near = (envs.pinpad(layouts=9, relative=flag) for flag in (False, True))
    found = places(np.asarray(whole.reset(KEY, whole.params)[1]))
    offsets = near.reset(KEY, near.params)[1].argmax(axis=2) - 6
    np.testing.assert_array_equal(offsets, np.r_[found[:-1], [[0, 0]]] - found[-1])


@pytest.mark.parametrize(("redraw", "agreement"), [(0.0, 2 / 3), (1.0, 1 / 2)])
def test_a_bandit_that_recurs_pays_alike_twice(redraw, agreement):
    at, _, result = played(envs.bandits(pulls=4, redraw=redraw), lambda k, s: 1, 5, 4000)
    assert (result.reward[0] == result.reward[3]).mean() == pytest.approx(agreement, abs=0.03)
    assert (result.reward[3] == result.reward[4]).mean() == pytest.approx(0.5, abs=0.03)
    np.testing.assert_array_equal(at.observation[1, 0], [0, 1, 0, result.reward[0, 0], 0.25])


def test_noise_changes_only_rewards():
    env = envs.noisy_rewards(env=envs.cartpole, std=3.0)
    noisy, plain = (played(one, lambda k, s: 0, 30)[2] for one in (env, envs.cartpole()))
    np.testing.assert_array_equal(noisy.next_observation, plain.next_observation)
    np.testing.assert_allclose([noisy.reward.mean(), noisy.reward.std()], [1, 3], atol=0.2)


def test_each_member_of_a_family_is_the_environment_with_those_options():
    env = envs.family(env=envs.cartpole, ranges={"half_length": [0.1, 2.1], "force": [5, 6]})
    envs.check_environment(env)
    at, _, result = played(env, lambda k, s: 1, 2, 500)
    tasks = at.state[0][1][0]
    np.testing.assert_allclose(tasks.std(axis=0), np.array([2, 1]) / 12**0.5, rtol=0.1)
    np.testing.assert_allclose(at.observation[1, :, 4:], (tasks - [1.1, 5.5]) / [1, 0.5], atol=1e-5)
    own = envs.cartpole(half_length=tasks[7, 0], force=tasks[7, 1])
    moved = own.step(KEY, at.observation[0, 7, :4], 1, own.params)
    np.testing.assert_allclose(result.next_observation[0, 7, :4], moved.observation, atol=1e-6)


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (envs.pinpad, {"orders": [[4]]}, "subgoals below 4"),
        (envs.pinpad, {"orders": [[]]}, "subgoals below 4"),
        (envs.pinpad, {"size": 4}, "room for 5 colours and walls"),
        (envs.family, {"env": envs.cartpole, "ranges": {"forse": [1, 2]}}, "'forse'.*force"),
        (envs.family, {"env": envs.cartpole, "ranges": {"force": [2, 1]}}, r"\[low, high\]"),
        (envs.family, {"env": envs.cartpole, "ranges": {"force": ["a", 1]}}, r"\[low, high\]"),
        (envs.family, {"env": envs.cartpole, "ranges": {}}, "one or more of"),
        (envs.noisy_rewards, {"env": lambda: part(envs.cartpole)}, "steps on the device"),
    ],
)
def test_a_slip_is_named(fn, options, message):
    with pytest.raises(UserError, match=message):
        fn(**options)


@dataclasses.dataclass(frozen=True)
class Physics:
    redraw: float = 0.0


def with_a_dataclass():
    plain = envs.bandits()
    return dataclasses.replace(
        plain, params=Physics(), step=lambda *given: plain.step(*given[:3], vars(given[3]))
    )


@pytest.mark.parametrize("env", [envs.bandits, with_a_dataclass])
def test_a_family_sets_parameters_of_any_kind(env):
    made, key = envs.family(env=env, ranges={"redraw": [1, 1]}, shown=False), jax.random.key(0)
    state = made.reset(key, made.params)[0]
    assert (made.step(key, state, 0, made.params).state[0][0] != state[0][0]).all()
    assert envs.family(env=envs.point_maze, ranges={"speed": [0.1, 0.2]}).tasks.size == 1
