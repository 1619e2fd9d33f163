import jax
import numpy as np
import pytest
import toys

from jaxrl.language.batch import new_batch
from jaxrl.language.sampler import Sampler
from jaxrl.run.parts import Part
from jaxrl.tasks import Problem

PROMPTS = [[1, 2, 3], [4], [0, 5, 0, 6, 7, 1, 2, 3, 4, 5]]  # 0 both pads and stops


def draw(prompts=PROMPTS, episode=None, temperature=1.0, seed=0, stop_ids=(0,), **options):
    sampler = Sampler(toys.policy(), 6, **{"sample_batch": 64} | options)
    episode = np.arange(8 * len(prompts)).reshape(-1, 8) if episode is None else episode
    key = jax.random.key(seed)
    return sampler(
        toys.weights(), prompts, episode, key, stop_ids=stop_ids, temperature=temperature, step=0
    )


def as_batch(done):
    return new_batch([Problem("")] * 3, PROMPTS, done.tokens, done.length)


@pytest.mark.parametrize("temperature", [0.1, 0.7, 1.0, 3.0])
def test_cached_decoding_equals_the_full_forward_pass(temperature):
    done = draw(temperature=temperature)
    for row, length in enumerate(done.length):
        expected = toys.plain_logprobs(PROMPTS[row // 8], done.tokens[row, :length], temperature)
        np.testing.assert_allclose(done.logprob[row, :length], expected, atol=1e-4)


@pytest.mark.parametrize("temperature", [0.05, 0.7, 1.0, 3.0])
def test_the_learner_agrees_with_the_sampler_at_any_temperature(temperature):
    done = draw(temperature=temperature)
    scored = toys.policy(5).score(toys.weights(), as_batch(done), temperature)
    assert np.abs(np.exp(scored.logprob - done.logprob) - 1).max() < 1e-3


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_left_padding_and_neighbours_change_nothing(temperature):
    alone = draw(PROMPTS[1:2], np.arange(8, 16)[None], temperature)
    together = draw(temperature=temperature)
    np.testing.assert_array_equal(alone.tokens, together.tokens[8:16])
    np.testing.assert_allclose(alone.logprob, together.logprob[8:16], atol=1e-5)


@pytest.mark.parametrize("sample_batch", [3, 16])
def test_the_sampling_batch_size_changes_no_draw(sample_batch):
    np.testing.assert_array_equal(draw(sample_batch=sample_batch).tokens, draw().tokens)


def test_samples_repeat_with_their_key_and_differ_within_a_group():
    np.testing.assert_array_equal(draw().tokens, draw().tokens)
    assert not np.array_equal(draw(seed=1).tokens, draw().tokens)
    assert len(np.unique(draw().tokens[:8], axis=0)) > 5


def test_every_stop_id_ends_a_completion_and_is_trained():
    done = draw(stop_ids=(0, 3), temperature=3.0)
    mask, ends = as_batch(done).mask, set()
    for row, length in enumerate(done.length):
        *body, last = done.tokens[row, :length]
        assert not {0, 3} & set(body)
        assert done.stopped[row] == (last in (0, 3))
        assert done.stopped[row] or length == 6
        assert mask[row].sum() == length
        assert not done.tokens[row, length:].any()
        ends.add(last)
    assert {0, 3} < ends


def test_sampling_ends_as_soon_as_every_completion_has_stopped():
    calls = []

    def stop_at_the_second_token(logits, position, step):
        jax.debug.callback(lambda: calls.append(1))
        return logits.at[:, 0].set(jax.numpy.where(position == 1, 1e4, -1e4))

    done = draw(logit_transform=Part(stop_at_the_second_token))
    jax.effects_barrier()
    assert set(done.length) == {2}
    assert len(calls) == 2
