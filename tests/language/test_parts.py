import types

import jax
import numpy as np
import pytest
import toys

from jaxrl import UserError
from jaxrl.language import Batch, advantages, corrections, objectives, rollouts, shaping
from jaxrl.ops import reducer

NAN = np.nan
CONTEXT = types.SimpleNamespace(max_new_tokens=10, log=lambda name, value: None)


def batch(reward, length=None, group=None, width=3, **columns):
    length = np.array(length or [width] * len(reward))
    fixed = {
        "reward": np.array(reward, np.float32),
        "length": length,
        "mask": np.arange(width) < length[:, None],
        "group": np.array(group or [0] * len(reward)),
        "prompt": np.zeros((len(reward), 1), int),
    }
    return Batch(fixed).replace(**columns)


def apply(transform, given, **options):
    return transform(None, given, CONTEXT, **options)[1]


@pytest.mark.parametrize(
    ("scale", "divisors"),
    [("group", [0.5**0.5, 8**0.5]), ("batch", [np.std([1, 0, 6, 2], ddof=1)] * 2), (None, [1, 1])],
)
def test_group_relative_leaves_unscored_samples_out(scale, divisors):
    given = batch([1, 0, NAN, 6, 2], length=[1, 2, 3, 3, 3], group=[0, 0, 0, 1, 1])
    expected = np.array([0.5, -0.5, 0, 2, -2]) / np.repeat(divisors, [3, 2])
    found = apply(advantages.group_relative, given, scale=scale).advantage
    np.testing.assert_allclose(found, expected[:, None] * given.mask, rtol=1e-5)


@pytest.mark.parametrize("transform", [advantages.group_relative, advantages.leave_one_out])
def test_equal_rewards_give_no_advantage(transform):
    assert not apply(transform, batch([0.35] * 7)).advantage.any()


def test_rloo_counts_the_kl_of_real_tokens_in_the_return():
    given = batch([1, 0], [2, 3], old_logprob=np.ones((2, 3)), reference_logprob=np.zeros((2, 3)))
    found = apply(advantages.leave_one_out, apply(shaping.kl_reward, given, beta=0.1))
    np.testing.assert_allclose(found.advantage[:, 0], [0.8 + 0.3, -0.3 - 0.8], rtol=1e-5)


def test_reinforce_pp_whitens_returns_over_tokens():
    given = batch([1, 0, NAN], [2, 3, 3], [0, 1, 2], token_reward=np.full((3, 3), -0.1))
    returns = apply(advantages.reward_to_go, given)
    expected = np.array([0.8, 0.9, -0.3, -0.2, -0.1])
    np.testing.assert_allclose(returns.advantage[given.mask], [*expected, 0, 0, 0], rtol=1e-5)
    whitened = (expected - expected.mean()) / expected.std(ddof=1)
    found = apply(advantages.whiten, returns).advantage[given.mask]
    np.testing.assert_allclose(found, [*whitened, 0, 0, 0], rtol=1e-4)


def test_the_overlong_penalty_rises_over_its_buffer():
    given = batch([1] * 4, [5, 6, 8, 10], width=10)
    np.testing.assert_allclose(apply(shaping.overlong, given, buffer=4).reward, [1, 1, 0.5, 0])


def test_truncated_completions_leave_the_loss_but_stay_in_the_baseline():
    masked = apply(shaping.mask_truncated, batch([1, 0], stopped=[True, False]))
    found = apply(advantages.group_relative, masked, scale=None).advantage
    np.testing.assert_array_equal(found, [[0.5] * 3, [0] * 3])


@pytest.mark.parametrize(
    ("level", "expected"),
    [("token", [[0.5, 2, 1], [1.5, 1.5, 1]]), ("sequence", [[1.5] * 3, [2] * 3])],
)
def test_truncated_importance(level, expected):
    ratio = np.array([[0.5, 3, 9], [1.5, 1.5, 1]])
    given = batch([0, 0], [2, 3], old_logprob=np.log(ratio) - 4, sampler_logprob=ratio * 0 - 4)
    weight = apply(corrections.truncated_importance, given, level=level).weight
    np.testing.assert_allclose(weight, expected, rtol=1e-6)


def gradient(objective, shift=0.0, **options):
    given = toys.batch()
    given = given.replace(advantage=given.advantage[:, :1] * given.mask)
    old = -np.ones(given.mask.shape, np.float32)

    def loss(logprob):
        terms = objective(given.replace(logprob=logprob, old_logprob=old), **options)
        return reducer.reduce(terms, reducer.shares(terms, given.group))[0]

    return np.asarray(jax.grad(loss)(old + shift))[given.mask]


@pytest.mark.parametrize("objective", [objectives.clipped, objectives.gspo, objectives.cispo])
def test_on_policy_every_objective_is_reinforce(objective):
    same = {"aggregation": reducer.token_mean}
    expected = gradient(objectives.reinforce, **same)
    np.testing.assert_allclose(gradient(objective, **same), expected, rtol=1e-5)


def test_off_policy_each_objective_drops_its_own_gradients():
    assert gradient(objectives.clipped, 0.01).all()
    assert not gradient(objectives.gspo, 0.01).all()
    assert not gradient(objectives.clipped, 0.22).all()
    assert gradient(objectives.clipped, 0.22, high=0.28).all()
    assert gradient(objectives.cispo, 3.0).all()


class Scripted:
    """A context whose problems are their groups' correctness, under a length reward that varies."""

    reward_names = ("correct", "length")

    def __init__(self, *waiting):
        self.waiting, self.logged = list(waiting), {}
        self.log = self.logged.__setitem__

    def propose(self, count):
        return [self.waiting.pop(0) for _ in range(count)]

    def sample(self, problems, reward):
        given = batch(np.ravel(problems), group=np.repeat(range(len(problems)), 2).tolist())
        shaped = given.reward + 0.01 * np.arange(len(given.group))
        return given.replace(reward=shaped, **{"reward/correct": given.reward})


def test_dynamic_sampling_refills_by_correctness_and_not_by_shaped_reward():
    context = Scripted([1, 1], [0, 0], [2, 3], [4, 5], [6, 7])
    _, found = rollouts.dynamic(None, [[0, 0], [0, 1]], context)
    assert found["reward/correct"].tolist() == [0, 1, 2, 3]
    assert found.group.tolist() == [0, 0, 1, 1]
    assert found.mask.all()
    assert context.logged == {"sampling_rounds": 3}


def test_dynamic_sampling_gives_up_and_masks_what_it_could_not_replace():
    _, found = rollouts.dynamic(None, [[0, 0], [0, 1]], Scripted([1, 1], [0, 0]), max_rounds=2)
    assert found.mask.any(axis=1).tolist() == [True, True, False, False]


def test_a_flag_for_each_sequence_narrows_the_mask():
    narrowed = batch([1, 0, 1], length=[2, 3, 1]).replace(mask=[True, False, True])
    assert narrowed.mask.sum(axis=1).tolist() == [2, 0, 1]


@pytest.mark.parametrize(("name", "message"), [("values", "own"), ("token_reward", "shape")])
def test_a_column_that_could_not_work_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        batch([1, 0, 1]).replace(**{name: np.ones(3)})
