import dataclasses

import jax
import numpy as np
import pytest
import toys

import jaxrl
from jaxrl.language import turns
from jaxrl.language.decoding import Decoder, Settings
from jaxrl.language.sampler import Sampler
from jaxrl.language.slots import Slots
from jaxrl.models import caches
from jaxrl.models.adapters import LoRA
from jaxrl.models.attention import KeyValues
from jaxrl.run.parts import Part
from jaxrl.tasks import Problem

PROMPTS = [[1, 2, 3], [4], [0, 5, 0, 6, 7, 1, 2, 3, 4, 5]]  # 0 both pads and stops


def run(batch, episode=None, temperature=1.0, seed=0, stop_ids=(0,), sample_batch=64, **options):
    """Fills `batch`, and gives the decode steps that it took."""
    sampler = Sampler(Decoder(toys.policy(), **options), batch.mask.shape[1], sample_batch)
    episode = np.arange(len(batch.group)) if episode is None else np.ravel(episode)
    key = jax.random.key_data(jax.random.key(seed))
    settings = Settings(np.array(stop_ids, np.int32), key, temperature, 0)
    slots = Slots(sampler, toys.weights(), batch, episode, settings)
    while (ended := slots.advance()) is not None:
        slots.release(ended)
    return slots.clock


def blank(prompts=PROMPTS, size=8, budget=6):
    return turns.unwritten([Problem("")] * len(prompts), prompts, size, budget)


def draw(prompts=PROMPTS, *arguments, budget=6, **options):
    run(batch := blank(prompts, budget=budget), *arguments, **options)
    return batch


@pytest.mark.parametrize(("temperature", "slots"), [(0.1, 64), (0.7, 3), (1.0, 16), (3.0, 64)])
def test_cached_decoding_equals_the_full_forward_pass(temperature, slots):
    done = draw(temperature=temperature, sample_batch=slots)
    for row, length in enumerate(done.length):
        expected = toys.plain_logprobs(PROMPTS[row // 8], done.tokens[row, :length], temperature)
        np.testing.assert_allclose(done.sampler_logprob[row, :length], expected, atol=1e-4)


@pytest.mark.parametrize("temperature", [0.05, 0.7, 1.0, 3.0])
def test_the_learner_agrees_with_the_sampler_at_any_temperature(temperature):
    done = draw(temperature=temperature)
    scored = toys.policy(5).score(toys.weights(), done, temperature)
    assert np.abs(np.exp(scored.logprob - done.sampler_logprob) - 1).max() < 1e-3


@pytest.mark.parametrize("slots", [3, 64])
def test_completions_of_several_blocks_agree_with_the_learner(slots):
    done = draw(budget=70, stop_ids=(-1,), sample_batch=slots)
    scored = toys.policy().score(toys.weights(), done, 1.0)
    np.testing.assert_allclose(done.sampler_logprob, scored.logprob, atol=1e-4)


def test_decoding_reads_no_block_beyond_the_longest_sequence():
    q, new = np.ones((1, 1, 1, 4), np.float32), np.ones((1, 1, 1, 4), np.float32)
    table, own = np.ones((1, 1, 1, 1, 2, 4), np.float32), np.ones((1, 1, 1, 1, 96, 4), np.float32)
    own[..., 32:, :] = np.nan  # masking alone would not hide it
    table, own = jax.tree.map(jax.numpy.asarray, (KeyValues(table, table), KeyValues(own, own)))

    def at(position):
        place, visible = np.zeros((1, 1), int), np.ones((1, 1, 2), bool)
        attend = caches.continuing(table, place, visible, np.full((1, 1, 1), position), 96)
        return attend(own, 0, q, new, new)[0]

    np.testing.assert_allclose(at(31), 1, rtol=1e-6)
    assert np.isnan(at(32)).all()


def test_a_wide_networks_quicker_copy_agrees_with_the_learner():
    sizes = {"width": 256, "layers": 3, "qkv_bias": True, "qk_norm": True, "tied": False}
    network = dataclasses.replace(toys.model().network, **sizes)
    policy, weights = toys.policy(network=network), {"params": toys.sharp_params(network)}
    weights = jax.tree.map(lambda w: w if w.ndim == 1 else w / 4, weights)
    sampler, batch = Sampler(Decoder(policy), 6, 64), blank()
    assert len(sampler.for_decoding(weights)["params"]["layers"]) == 3
    settings = Settings(np.array([-1]), jax.random.key_data(jax.random.key(0)), 1.0, 0)
    slots = Slots(sampler, weights, batch, np.arange(24), settings)
    while (ended := slots.advance()) is not None:
        slots.release(ended)
    scored = policy.score(weights, batch, 1.0)
    np.testing.assert_allclose(batch.sampler_logprob, scored.logprob, atol=1e-4)


def test_a_run_with_adapters_never_copies_its_weights_even_for_the_reference():
    network = dataclasses.replace(toys.model().network, width=256)
    decoder = Decoder(toys.policy(network=network, lora=LoRA(2, 2.0, None)))
    reference = {"params": toys.sharp_params(network)}
    assert decoder.streams
    assert Sampler(decoder, 6, 64).for_decoding(reference) is reference


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_left_padding_and_neighbours_change_nothing(temperature):
    alone = draw(PROMPTS[1:2], np.arange(8, 16)[None], temperature)
    together = draw(temperature=temperature)
    np.testing.assert_array_equal(alone.tokens, together.tokens[8:16])
    np.testing.assert_allclose(alone.sampler_logprob, together.sampler_logprob[8:16], atol=1e-5)


@pytest.mark.parametrize("sample_batch", [3, 16])
def test_the_sampling_batch_size_changes_no_draw(sample_batch):
    np.testing.assert_array_equal(draw(sample_batch=sample_batch).tokens, draw().tokens)


def test_samples_repeat_with_their_key_and_differ_within_a_group():
    np.testing.assert_array_equal(draw().tokens, draw().tokens)
    assert not np.array_equal(draw(seed=1).tokens, draw().tokens)
    assert len(np.unique(draw().tokens[:8], axis=0)) > 5


def test_every_stop_id_ends_a_completion_and_is_trained():
    done = draw(stop_ids=(0, 3), temperature=3.0)
    mask, ends = done.mask, set()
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


@pytest.mark.parametrize("seed", range(3))
def test_at_equal_shapes_no_bit_of_a_sequence_depends_on_its_slot_or_neighbours(seed):
    rng, first = np.random.default_rng(seed), draw(sample_batch=3, budget=40)
    others = [rng.integers(0, 8, size).tolist() for size in (10, 4)]
    numbers = [rng.integers(100, 999, 16), (order := rng.permutation(8))]
    moved = draw([*others, PROMPTS[0]], np.concatenate(numbers), sample_batch=3, budget=40)
    np.testing.assert_array_equal(moved.tokens[16:], first.tokens[order])
    np.testing.assert_array_equal(moved.sampler_logprob[16:], first.sampler_logprob[order])


def test_a_slot_is_refilled_as_soon_as_its_sequence_ends():
    steps, free = run(batch := blank(budget=40), sample_batch=3), np.zeros(3, int)
    for length in batch.length:
        free[free.argmin()] += length
    assert steps == free.max() < batch.length.reshape(-1, 3).max(axis=1).sum()


@pytest.mark.parametrize("written", [2, 9, 37])
def test_a_sequence_goes_on_from_what_was_written_as_if_it_had_never_paused(written):
    options = {"stop_ids": (-1,), "sample_batch": 3}
    whole, rest = draw(budget=40, **options), blank(budget=40)
    rest.length[::2], rest.tokens[::2, :written] = written, whole.tokens[::2, :written]
    run(rest, **options)
    np.testing.assert_array_equal(rest.tokens, whole.tokens)
    np.testing.assert_allclose(rest.sampler_logprob, whole.sampler_logprob * rest.mask, atol=1e-4)
    assert not rest.mask[::2, :written].any()


@pytest.mark.parametrize("sample_batch", [8, 64])
def test_sampling_never_copies_its_cache(sample_batch):
    deep = jaxrl.part(jaxrl.models.from_scratch, layers=32, width=16, words=toys.WORDS)
    sizes = {"prompts": 4, "max_new_tokens": 512, "max_prompt_tokens": 512}
    programs = toys.experiment(model=deep, sample_batch=sample_batch, **sizes).programs()
    for one in (programs[name] for name in ("sample", "read")):
        scratch = one.fn.lower(*one.arguments).compile().memory_analysis().temp_size_in_bytes
        assert scratch < one.memory["cache"][1].keys.size * 4
