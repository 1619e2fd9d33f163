import h5py
import numpy as np
import pytest
import toy_episodes

from jaxrl import UserError
from jaxrl.control import normalisers
from jaxrl.data import Episode, archive, datasets, read_episodes, replay, write_episodes
from jaxrl.envs.spaces import Box, Discrete, Spaces

SPACES = Spaces(Box(-999, 999, (3,)), Box(-1, 1, (2,)))


@pytest.mark.parametrize("kind", toy_episodes.KINDS)
@pytest.mark.parametrize("name", ["a.npz", "a.hdf5"])
def test_episodes_round_trip(tmp_path, name, kind):
    episodes = toy_episodes.made(kind)
    toy_episodes.assert_same(read_episodes(write_episodes(tmp_path / name, episodes)), episodes)


def d4rl(tmp_path, **changes):
    """Three episodes: one that terminates, one that times out, and one that the file cuts."""
    seen, ends = np.arange(27.0).reshape(9, 3), np.eye(9, dtype=bool)
    fields = {"observations": seen, "next_observations": seen + 3, "actions": np.zeros((9, 2))}
    fields |= {"rewards": np.arange(9.0), "terminals": ends[2], "timeouts": ends[5]} | changes
    with h5py.File(tmp_path / "d.hdf5", "w") as file:
        file.update({name: value for name, value in fields.items() if value is not None})
    return str(tmp_path / "d.hdf5")


def summary(path):
    return [(e.reward.tolist(), e.terminated, e.truncated) for e in read_episodes(path)]


def test_d4rl_rows_are_cut_at_both_flags(tmp_path):
    ends = [([0, 1, 2], True, False), ([3, 4, 5], False, True), ([6, 7, 8], False, True)]
    assert summary(d4rl(tmp_path)) == ends


def test_without_next_observations_no_transition_crosses_episodes(tmp_path, caplog):
    ends = [([0, 1, 2], True, False), ([3, 4], False, True), ([6, 7], False, True)]
    assert summary(d4rl(tmp_path, next_observations=None)) == ends
    assert "2 cut episodes" in caplog.text


def test_without_timeouts_a_jump_ends_an_episode(tmp_path):
    reached = np.arange(3.0, 30).reshape(9, 3)
    reached[6] = -1
    found = summary(d4rl(tmp_path, timeouts=None, next_observations=reached))
    assert [rewards for rewards, *_ in found] == [[0, 1, 2], [3, 4, 5, 6], [7, 8]]


def test_a_change_of_precision_is_no_jump(tmp_path, caplog):
    seen = np.random.default_rng(0).normal(size=(10, 3))
    path = d4rl(tmp_path, observations=seen[:-1], next_observations=seen[1:].astype("float32"))
    assert len(summary(path)) == 3 and not caplog.text
    assert len(summary(d4rl(tmp_path, observations=seen[:-1]))) == 9
    assert "at 6 rows with no end flag" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"terminated": [0, 1, 0]}, "terminated is set at step 1"), ({"weight": 2}, "has a weight")],
)
def test_what_a_file_would_lose_is_refused(tmp_path, changes, message):
    one = Episode(observation=np.zeros((4, 1)), action=np.zeros(3), reward=np.zeros(3), **changes)
    with pytest.raises(UserError, match=message):
        write_episodes(tmp_path / "a.npz", [one])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "no field 'rewards'"),
        ({"timeouts": None, "next_observations": None}, "no field 'timeouts'"),
        ({"actions": np.zeros((8, 2))}, "actions has 8 rows"),
        ({"rewards": np.r_[np.zeros(7), np.nan, 0]}, "episode 2: reward is nan at step 1"),
        ({"actions": np.zeros((9, 3))}, r"episode 0: action has the shape \[3\].*\[2\]"),
        ({"actions": 2 * np.eye(9, 2, -4)}, "episode 1: action is 2.0 at step 1.*clip_actions"),
        ({"terminals": np.full(9, 0.5)}, "terminals is 0.5"),
    ],
)
def test_faults_are_named_with_their_episode_and_field(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        list(datasets.stored(SPACES, path=d4rl(tmp_path, **changes)))


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5"])
def test_a_cut_file_is_refused(tmp_path, name):
    path = write_episodes(tmp_path / name, toy_episodes.made())
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match=f"Cannot read .*{name}"):
        list(read_episodes(path))


def test_a_failed_write_leaves_nothing_and_none_overwrites(tmp_path):
    good = toy_episodes.made()
    with pytest.raises(UserError, match="Episode 6: observation is uint8"):
        write_episodes(tmp_path / "a.hdf5", good + toy_episodes.made("pictures"))
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match="already exists"):
        write_episodes(write_episodes(tmp_path / "a.npz", good), good)


@pytest.mark.parametrize("terminated", [False, True])
def test_returns_to_go_follow_a_rescaling_of_rewards_in_archive_and_replay(terminated):
    reward = np.array([0.0, 2, 0, 1])
    arrays = {"observation": np.zeros((5, 3)), "action": np.zeros((4, 2)), "reward": reward}
    columns = archive.build([Episode(terminated=terminated, **arrays)], SPACES, 0.9).columns
    stored, ring = columns.read(np.arange(4), 1), replay.uniform(1, capacity=8)
    buffer = ring.add(ring.init(stored.steps), stored.steps)
    replayed = ring.with_returns(buffer, stored, 0.9)
    rescale = normalisers.Normalisers({"own": normalisers.rescaled_rewards(scale=3, shift=-1)})
    rewards = np.r_[3 * reward - 1, np.full(300, 0 if terminated else 2)]
    expected = [rewards[t:] @ 0.9 ** np.arange(304 - t) for t in range(4)]
    for sample in (stored, replayed):
        found = rescale.sequences({"own": ()}, sample).return_to_go
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_an_archive_gives_back_every_transition_with_its_return():
    episodes = toy_episodes.made()
    sample = archive.build(episodes, SPACES, 0.9).columns.read(np.arange(24), 2)
    rows = [(e, t) for e in episodes for t in range(len(e))]
    for index, (e, t) in enumerate(rows):
        step, last = [field[index, 0] for field in sample.steps], t == len(e) - 1
        ends = last and e.terminated, last and e.truncated
        expected = e.observation[t], e.action[t], e.reward[t], *ends, e.observation[t + 1], t == 0
        np.testing.assert_equal(step, list(expected))
        assert sample.mask[index].tolist() == [True, not last]
        rewards = np.r_[e.reward[t:], np.full(300, e.reward[-1] * (not e.terminated))]
        to_go = rewards @ 0.9 ** np.arange(len(rewards))
        assert sample.return_to_go[index] == pytest.approx(to_go, rel=1e-4)


def test_transitions_are_drawn_by_their_episodes_weights():
    def episode(length, weight):
        arrays = {"action": np.zeros(length, int), "reward": np.zeros(length)}
        return Episode(observation=np.zeros((length + 1, 1)), weight=weight, **arrays)

    spaces = Spaces(Box(0, 1, (1,)), Discrete(2))
    made = archive.build([episode(2, 1), episode(4, 0), episode(1, 3), episode(1, 0)], spaces, None)
    counts = np.bincount(made.draw((np.arange(50) + 0.5) / 50), minlength=8)
    assert counts.tolist() == [10, 10, 0, 0, 0, 0, 30, 0]
