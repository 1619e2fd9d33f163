import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toys

from jaxrl import UserError, papers
from jaxrl.kernels.statistics_xla import logits
from jaxrl.language import jobs, layout, objectives
from jaxrl.language.learner import Learner
from jaxrl.models import attention, lora
from jaxrl.ops import Term, aggregations
from jaxrl.run.descent import Descent
from jaxrl.run.parts import Part

RAGGED = toys.batch(sizes=(4, 1, 3))
AGGREGATIONS = [
    aggregations.token_mean,
    aggregations.sequence_mean,
    aggregations.prompt_mean,
    aggregations.sequence_sum,
    Part(aggregations.constant, {"budget": 6}),
]


def every_aggregation(batch):
    loss = -batch.advantage * batch.logprob + 0.1 * batch.entropy
    return {str(i): Term(loss, batch.mask, aggregation=fn) for i, fn in enumerate(AGGREGATIONS)}


def learner(objective=every_aggregation, rate=1.0, max_grad_norm=None, **policy):
    sgd = Part(optax.sgd, {"learning_rate": rate})
    return Learner(toys.policy(**policy), (Part(objective),), Descent(sgd, max_grad_norm), 1.0)


def gradient(one, batch=RAGGED):
    done = one.update(one.init(toys.weights()), {}, batch, 0)
    return jax.tree.map(jnp.subtract, toys.weights(), done.trainable.weights), done


@pytest.fixture(scope="module")
def whole():
    return gradient(learner())


def test_shared_prompts_equal_one_plain_pass_for_each_sequence():
    batch, network = RAGGED, toys.model().network
    ids, targets = np.zeros((2, len(batch.group), 16), int)
    advantage = np.zeros(ids.shape)
    for row, (start, length) in enumerate(zip(batch.prompt_length, batch.length, strict=True)):
        ids[row, : start + length] = [*batch.prompt[row, -start:], *batch.tokens[row, :length]]
        targets[row, :-1] = ids[row, 1:]
        advantage[row, start - 1 : start - 1 + length] = batch.advantage[row, :length]

    def unshared(weights):
        positions, attend = np.indices(ids.shape)[1], attention.causal(np.ones(ids.shape, bool))
        hidden, _ = network.apply(weights, jnp.array(ids), positions, attend)
        losses = optax.softmax_cross_entropy_with_integer_labels(
            logits(hidden, network.head(weights)), targets
        )
        return (advantage * losses).sum() / len(ids)

    loss, expected = jax.jit(jax.value_and_grad(unshared))(toys.weights())
    grads, done = gradient(learner(objectives.reinforce))
    assert done.metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    chex.assert_trees_all_close(grads, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "policy", [{"micro_batch": 1}, {"micro_batch": 3}, {"micro_batch": 8, "remat": True}]
)
def test_accumulated_equals_whole_batch_for_every_aggregation(whole, policy):
    grads, done = gradient(learner(**policy))
    chex.assert_trees_all_close(grads, whole[0], atol=2e-5, rtol=1e-4)
    assert toys.unpadded(done.metrics) == pytest.approx(toys.unpadded(whole[1].metrics), rel=1e-4)
    np.testing.assert_allclose(done.logprob, whole[1].logprob, atol=1e-5)


@pytest.mark.parametrize(
    ("prompt", "shared"), [(2, 1), pytest.param(300, 2, marks=pytest.mark.slow)]
)
def test_micro_batches_cut_to_their_lengths_equal_the_padded_whole(prompt, shared):
    rng = np.random.default_rng(0)
    length = np.array([128, 3, 70, 9, 1, 33, 20, 32, 64, 5, 2, 7], np.int32)
    tokens = rng.integers(0, 8, (12, 128)) * (np.arange(128) < length[:, None])
    prompts = rng.integers(0, 8, (3, prompt)).tolist()
    batch = toys.new_batch([toys.Problem("")] * 3, prompts, tokens.astype(np.int32), length)
    batch = batch.replace(advantage=rng.normal(size=tokens.shape).astype(np.float32))
    cut = layout.Layout.of(batch, 2)
    assert (cut.rows.shape[2], sorted(set(cut.widths))) == (shared, [32, 64, 128])
    (grads, done), (expected, padded) = (gradient(learner(micro_batch=n), batch) for n in (2, None))
    chex.assert_trees_all_close(grads, expected, atol=2e-4, rtol=1e-4)
    assert padded.metrics.pop("padding") == pytest.approx(1 - length.mean() / 128)
    assert done.metrics.pop("padding") < 0.55
    assert done.metrics == pytest.approx(padded.metrics, rel=1e-4)
    np.testing.assert_allclose(done.logprob, padded.logprob, atol=1e-4)
    scored = toys.policy(2).score(toys.weights(), batch, 1.0)
    np.testing.assert_allclose(scored.logprob, padded.logprob, atol=1e-4)


FOLLOWERS = {
    f"{module.__name__}.{name}": fn
    for module in (objectives, papers.aipo, papers.areal, papers.minirl, papers.stable_reinforce)
    for name in module.__all__
    if jobs.FOLLOWS_ADVANTAGE in getattr(fn := getattr(module, name), "does", ())
}


@pytest.mark.parametrize("name", FOLLOWERS)
def test_sequences_with_no_advantage_are_not_run_and_change_nothing(name):
    batch, objective = toys.batch(), FOLLOWERS[name]
    batch = batch.replace(advantage=batch.advantage * (batch.group == 1)[:, None])
    old = np.full(batch.mask.shape, -3.0, np.float32)
    batch = batch.replace(old_logprob=old, sampler_logprob=old + 0.5)
    resting, plain = (learner(fn, micro_batch=4) for fn in (objective, lambda b: objective(b)))
    assert (resting.layout(batch).count, plain.layout(batch).count) == (1, 3)
    (grads, done), (expected, everything) = gradient(resting, batch), gradient(plain, batch)
    chex.assert_trees_all_close(grads, expected, atol=1e-6)
    assert toys.unpadded(done.metrics) == pytest.approx(toys.unpadded(everything.metrics), 1e-5)
    np.testing.assert_array_equal(np.isnan(done.logprob), batch.mask & (batch.group != 1)[:, None])


def test_bfloat16_computes_nearly_the_same_gradient(whole):
    grads, _ = gradient(learner(dtype="bfloat16", micro_batch=4))
    error = optax.tree.norm(optax.tree.sub(grads, whole[0])) / optax.tree.norm(whole[0])
    assert 1e-4 < error < 0.1


def test_tiny_updates_accumulate_under_bfloat16(whole):
    one = learner(dtype="bfloat16", rate=1e-5)
    trainable = one.init(toys.weights())
    for step in range(50):
        trainable = one.update(trainable, {}, RAGGED, step).trainable
    chex.assert_type(jax.tree.leaves(trainable.weights), jnp.float32)
    moved = optax.tree.sub(toys.weights(), trainable.weights)
    expected = optax.tree.scale(50e-5, whole[0])
    assert optax.tree.norm(optax.tree.sub(moved, expected)) < 0.1 * optax.tree.norm(expected)


def test_clipping_bounds_the_gradient_and_logs_its_norm_before(whole):
    grads, done = gradient(learner(max_grad_norm=0.5))
    assert optax.tree.norm(grads) == pytest.approx(0.5, rel=1e-4)
    assert done.metrics["grad_norm"] == pytest.approx(float(optax.tree.norm(whole[0])), rel=1e-4)


def test_weights_scale_the_loss(whole):
    grads, _ = gradient(learner(), RAGGED.replace(weight=np.full(RAGGED.mask.shape, 0.5)))
    chex.assert_trees_all_close(grads, optax.tree.scale(0.5, whole[0]), atol=1e-5)


def test_an_update_that_is_not_finite_is_skipped_and_counted():
    grads, done = gradient(learner(), RAGGED.replace(advantage=RAGGED.advantage * np.nan))
    assert optax.tree.norm(grads) == 0
    assert done.metrics["skipped_updates"] == 1


def test_the_update_reuses_the_old_weights_buffers():
    one = learner()
    before = one.init(toys.weights())
    one.update(before, {}, RAGGED, 0)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before.weights))


@pytest.mark.parametrize("micro_batch", [None, 4])
def test_lora_starts_as_the_base_and_merges_into_the_same_model(micro_batch):
    adapter, base = lora(rank=2, alpha=8.0, targets=["q_proj", "down_proj"]), toys.weights()
    one = learner(lora=adapter, rate=0.05, micro_batch=micro_batch)
    start = one.init({"lora": adapter.init(jax.random.key(0), base["params"])})
    done = one.update(start, base, RAGGED, 0)
    plain = toys.policy()
    np.testing.assert_allclose(done.logprob, plain.score(base, RAGGED, 1.0).logprob, atol=1e-5)
    adapted = one.policy.score(base | done.trainable.weights, RAGGED, 1.0).logprob
    merged = {"params": adapter.merge(base["params"], done.trainable.weights["lora"])}
    np.testing.assert_allclose(adapted, plain.score(merged, RAGGED, 1.0).logprob, atol=1e-4)
    assert np.abs(adapted - done.logprob).max() > 0.01
    assert set(done.trainable.weights["lora"]["layers"]) == {"q_proj", "down_proj"}


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda b: {"x": Term(b.logprob, b.mask & (b.entropy > 1))}, "mask of the term 'x'"),
        (lambda b: b.logprob.sum(), "dict of `Term`s"),
        (lambda b: {"x": Term(b.advantages, b.mask)}, "Did you mean 'advantage'"),
        (lambda b: {"x": Term(b.reference_logprob, b.mask)}, "needs\\('reference_logprob'"),
    ],
)
def test_a_faulty_objective_is_explained(objective, message):
    with pytest.raises(UserError, match=message):
        gradient(learner(objective))
