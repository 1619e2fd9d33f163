import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.data import replay, sum_tree
from jaxrl.data.transitions import Transition

KEY = jax.random.key(0)


def history(steps, copies, seed=0):
    """Each observation is its own (time, copy)."""
    ended = np.random.default_rng(seed).random((steps, copies)) < 0.25
    seen, first = np.stack(np.indices(ended.shape), -1), np.vstack([ended[:1] | True, ended[:-1]])
    return Transition(seen, seen[..., 0], seen[..., 0] * 1.0, ended & False, ended, seen, first)


def filled(buffer, steps, length=3):
    state, add = buffer.init(jax.tree.map(lambda x: x[:length], steps)), jax.jit(buffer.add)
    for start in range(0, len(steps.reward), length):
        state = add(state, jax.tree.map(lambda x, at=start: x[at : at + length], steps))
    return state


@pytest.mark.parametrize("kind", [replay.uniform, replay.prioritised])
@pytest.mark.parametrize("count", [3, 9, 27])
def test_sequences_run_as_far_as_their_episode_and_the_data_and_no_further(kind, count):
    buffer, steps = kind(2, capacity=19), history(count, 2, seed=count)
    sample = jax.device_get(buffer.sample(filled(buffer, steps), KEY, 500, 4, 0))
    starts = set()
    for seen, mask in zip(sample.steps.observation, sample.mask, strict=True):
        time, copy = seen[0]
        last = next(t for t in range(time, count) if steps.last[t, copy] or t == count - 1)
        assert seen[mask].tolist() == [[t, copy] for t in range(time, last + 1)][:4]
        starts.add((time, copy))
    assert starts == {(t, c) for t in range(max(count - 10, 0), count) for c in range(2)}


def test_prioritised_draws_and_weights_follow_the_errors():
    buffer, steps = replay.prioritised(1, capacity=50, alpha=0.5, beta=0.7), history(6, 1)
    state = buffer.observe(filled(buffer, steps), jnp.arange(6), jnp.array([1, -4, 9, 0, 16, 1.0]))
    state = buffer.add(state, jax.tree.map(lambda x: x[:1], steps))  # new, so of the top priority
    sample, priority = buffer.sample(state, KEY, 20_000, 1, 0), np.array([1, 2, 3, 1e-3, 4, 1, 4])
    shares = np.bincount(sample.start) / 20_000
    np.testing.assert_allclose(shares, priority / priority.sum(), atol=0.012)
    weight = priority[sample.start] ** -0.7
    np.testing.assert_allclose(sample.weight, weight / weight.max(), rtol=1e-3)


def test_a_deep_tree_draws_by_weight_after_repeated_assignments():
    tree = sum_tree.assign(sum_tree.empty(5000), jnp.arange(5000), jnp.full(5000, 1e6))
    tree = sum_tree.assign(tree, jnp.arange(5000), jnp.zeros(5000))
    tree = sum_tree.assign(tree, jnp.array([0, 1024, 1024, 4999]), jnp.array([1, 2, 0.5, 1]) * 1e-6)
    drawn, counts = np.unique(sum_tree.draw(tree, KEY, 8000)[0], return_counts=True)
    assert drawn.tolist() == [0, 1024, 4999]
    np.testing.assert_allclose(counts / 8000, [0.25, 0.5, 0.25], atol=0.02)
