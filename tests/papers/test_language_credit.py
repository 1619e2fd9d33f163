"""Papers that change rewards or advantages."""

import types

import jax
import numpy as np
import optax
import pytest
import scripted
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import Batch, advantages
from jaxrl.language.batch import objects
from jaxrl.models import attention
from jaxrl.papers import (
    kimi,
    ma_rlhf,
    pacs,
    par,
    poise,
    rec,
    scalerl,
    self_selection,
    stable_reinforce,
    unsupervised,
)

NAN = np.nan


def batch(reward, group=None, length=None, width=4, **columns):
    length = np.array(length or [width] * len(reward))
    mask, reward = np.arange(width) < length[:, None], np.array(reward, np.float32)
    made = {"mask": mask, "turn": mask - 1, "given": mask & False, "length": length}
    made |= {"group": np.array(group or [0] * len(reward)), "reward": reward}
    return Batch(made).replace(**columns)


def context(**more):
    logged = {}
    usual = {"step": 0, "log": logged.__setitem__, "logged": logged, "reward_names": ["correct"]}
    usual |= {"key": lambda: jax.random.key(0), "succeeded": lambda batch: batch.reward > 0}
    return types.SimpleNamespace(**usual | more)


def apply(transform, given, using=None, **options):
    return transform(None, given, using or context(), **options)[1]


def test_scalerl_drops_equal_groups_and_scales_the_rest_as_one():
    found = apply(scalerl.batch_scaled, batch([1, 1, 3, 0, NAN, 6, 5], [0, 0, 1, 1, 1, 2, 2]))
    centred = np.array([1.5, -1.5, 0.5, -0.5])
    assert found.mask.any(axis=1).tolist() == [0, 0, 1, 1, 0, 1, 1]
    np.testing.assert_allclose(
        found.advantage[found.mask[:, 0], 0], centred / centred.std(ddof=1), 1e-5
    )


def test_lite_ppo_scales_by_the_whole_batch():
    own = dict(jaxrl.load_config("papers/lite_ppo").advantage)
    found = apply(own.pop("part"), batch([1, 0, 8, 0], [0, 0, 1, 1]), **own).advantage[:, 0]
    np.testing.assert_allclose(
        found, np.array([1, -1, 8, -8]) / 2 / np.std([1, 0, 8, 0], ddof=1), 1e-5
    )


def test_kimi_pays_short_successes_and_charges_long_replies_after_its_warmup():
    given = batch([1, 0, 1, 0, 1, 0], [0, 0, 0, 0, 1, 1], [1, 1, 4, 5, 2, 2], width=5)
    found = apply(kimi.brevity, given, context(step=3), coefficient=1.0, warmup=3)
    np.testing.assert_allclose(found.reward - given.reward, [0.5, 0, -0.25, -0.5, 0, 0])
    assert (apply(kimi.brevity, given, context(step=2), warmup=3).reward == given.reward).all()


def test_kimis_optimiser_begins_anew():
    grads = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)

    def updates(optimizer, grads):
        state = optimizer.init(grads[0])
        for one in grads:
            update, state = optimizer.update(one, state)
            yield update

    expected = [u for at in (0, 2, 4) for u in updates(optax.adam(0.1), grads[at : at + 2])]
    np.testing.assert_allclose(list(updates(kimi.restarting_adam(0.1, every=2), grads)), expected)


def test_stable_reinforce_zeroes_one_failure_among_256():
    whitened = apply(advantages.whiten, apply(advantages.reward_to_go, batch([0] + [1] * 255)))
    found = apply(stable_reinforce.without_outliers, whitened).advantage
    assert whitened.advantage[0, 0] < -15 and not found[0].any()
    assert (found[1:] == whitened.advantage[1:]).all()


def test_red_drops_failures_until_they_are_half_and_weights_by_the_exponential():
    found = apply(rec.red_drop, batch([1, 0, 0, 0, 0, 1, 1, 0], [0] * 5 + [1] * 3))
    kept = found.mask[:, 0]
    assert kept[0] and kept[:5].sum() == 2 and kept[5:].all()
    np.testing.assert_allclose(found.advantage[kept, 0], [0.5, -0.5, 1 / 3, 1 / 3, -2 / 3], 1e-5)
    weighted = apply(rec.red_weight, found, temperature=0.5).advantage[kept, 0]
    np.testing.assert_allclose(weighted[:2], [0.5 * np.e, -0.5 / np.e], 1e-5)


def test_pacs_balances_mixed_groups_and_refuses_other_rewards():
    found = apply(pacs.labels, batch([1, 0, 0, 0, NAN, 1, 1], [0] * 5 + [1] * 2)).class_weight[:, 0]
    np.testing.assert_allclose(np.delete(found, 4), [2, 2 / 3, 2 / 3, 2 / 3, 1, 1], 1e-6)
    with pytest.raises(UserError, match="rewards of 0 or 1, but correct gave 0.5"):
        apply(pacs.labels, batch([1, 0.5]))


def plain_gae(rewards, values, discount, decay):
    errors = [
        r + discount * b - a for r, a, b in zip(rewards, values, [*values[1:], 0], strict=True)
    ]
    return [
        sum((discount * decay) ** k * e for k, e in enumerate(errors[t:]))
        for t in range(len(errors))
    ]


@pytest.fixture
def valued():
    """The first sequence has a tool's token in it."""
    value, cost = np.random.default_rng(0).normal(size=(2, 2, 8)).astype(np.float32)
    made = batch([2, -1], length=[8, 3], width=8, old_value=value, token_reward=cost)
    made.mask[0, 3], made.turn[0, 3] = False, -1
    return made


@pytest.mark.parametrize(("tokens", "pool"), [(1, "mean"), (3, "mean"), (3, "sum")])
def test_gae_runs_over_actions_of_the_models_own_tokens(valued, tokens, pool):
    options = {"discount": 0.9, "trace_decay": 0.7}
    found = apply(ma_rlhf.macro_gae, valued, tokens=tokens, rewards=pool, **options)
    for row, own in enumerate(valued.mask):
        rewards, cuts = valued.token_reward[row, own], range(tokens, own.sum(), tokens)
        rewards[-1] += valued.reward[row]
        values = [piece.mean() for piece in np.split(valued.old_value[row, own], cuts)]
        pooled = [getattr(piece, pool)() for piece in np.split(rewards, cuts)]
        expected = np.array(plain_gae(pooled, values, 0.9, 0.7))
        for name, each in (("advantage", expected), ("value_target", expected + values)):
            np.testing.assert_allclose(
                found[name][row, own], each.repeat(tokens)[: own.sum()], 1e-4
            )
    is_ppo = np.allclose(found.advantage, apply(advantages.gae, valued, **options).advantage)
    assert is_ppo == (tokens == 1)


def test_undiscounted_gae_is_the_return_less_the_value(valued):
    expected = (apply(advantages.reward_to_go, valued).advantage - valued.old_value) * valued.mask
    found = apply(advantages.gae, valued, trace_decay=1.0).advantage
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_poise_learns_a_baseline_that_a_samples_own_features_and_reward_never_enter():
    rng, state = np.random.default_rng(0), None
    for _ in range(5):
        chance = rng.uniform(size=200).repeat(2)
        hidden = np.c_[chance, rng.normal(size=(400, 3))].reshape(400, 2, 2)
        reward, group = rng.uniform(size=400) < chance, [i // 2 for i in range(400)]
        given = batch(reward, group, old_entropy=rng.uniform(size=(400, 4)))
        using = context(features=lambda batch, hidden=hidden, **_: hidden)
        before, (state, found) = state, poise.probed(state, given, using, capacity=1000)
    baseline = given.reward - found.advantage[:, 0]
    assert np.abs(baseline - chance).mean() < 0.05 and using.logged["probe_gain"] > 0.1
    assert len(state[0]) == 1000
    hidden[0], given.reward[0] = 9, 1 - given.reward[0]
    again = given.reward - poise.probed(before, given, using)[1].advantage[:, 0]
    assert again[0] == pytest.approx(baseline[0], abs=1e-6) and abs(again[1] - baseline[1]) > 0.01


def test_features_are_means_of_the_last_states_of_a_plain_pass():
    using, *_ = scripted.context()
    sampled = using.sample(using.propose(2))
    found = using.features(sampled, last=2, depth=0.5)
    network, weights = toys.model().network.first_layers(toys.weights(), 1)
    for row in (0, 5):
        prompt, tokens = scripted.own_tokens(sampled, row)
        ids = np.r_[prompt, tokens[:-1]][None]
        attend = attention.causal(np.ones(ids.shape, bool))
        states = network.apply(weights, ids, np.arange(ids.size)[None], attend)[0][0]
        expected = states[: len(prompt)][-2:], states[len(prompt) - 1 :][-2:]
        np.testing.assert_allclose(found[row], [own.mean(axis=0) for own in expected], atol=1e-4)


def test_par_averages_the_sigmoids_against_each_prompts_references():
    asked = {}
    using = context(
        sample=lambda problems, **options: asked.update(options),
        reward=lambda _, counted: batch([0, 4, NAN, 1]),
    )
    given = batch([1, 2, 1], [0, 0, 1], problem=objects("aab"))
    found = apply(par.as_preference, given, using, references=2).reward
    chances = 1 / (1 + np.exp(-np.array([[1, -3], [2, -2], [0, 0]])))
    np.testing.assert_allclose(found, chances.mean(axis=1), 1e-6)
    assert asked == {"group_size": 2, "model": "reference"}


def test_self_trains_only_where_greedy_decoding_fails():
    [line], _ = scripted.steps(1, shaping=part(self_selection.where_greedy_fails), prompts=12)
    found, answers = (
        line["batches"],
        {p.prompt: p.columns["answer"] for p in scripted.taught().train},
    )
    for row, text in enumerate(found["prompt_text"]):
        best = toys.model().logits(scripted.own_tokens(found, row)[0])[-1].argmax()
        assert found["mask"][row].any() == (["", *toys.WORDS][best] != answers[text])
    assert 0 < line["train/already_solved"] < 1
    assert line["train/reward"] == pytest.approx(found["reward"].mean())  # without the probes


def test_the_majority_is_of_final_answers_that_stopped():
    texts = ["It is 8.", "3 + 5 = 8", "7", "7", "7", "b2", "a1", "", ""]
    stopped = np.array([1, 1, 1, 0, 0, 1, 1, 1, 1], bool)
    given = batch([0] * 9, [0] * 5 + [1] * 4, completion=objects(texts), stopped=stopped)
    assert unsupervised.majority(given, None).tolist() == [1, 1] + [0] * 7


def test_rewards_from_the_policys_own_confidence():
    using, *_ = scripted.context()
    sampled = using.sample(using.propose(2))
    prompt, tokens = scripted.own_tokens(sampled, 1)
    logs = jax.nn.log_softmax(toys.model().logits(np.r_[prompt, tokens]))[len(prompt) - 1 : -1]
    chosen = logs[np.arange(len(tokens)), tokens]
    expected = {
        unsupervised.self_certainty: ((np.log(1 / 8) - logs) / 8).sum(axis=1).mean(),
        unsupervised.token_entropy: (np.exp(logs) * logs).sum(axis=1).mean(),
        unsupervised.trajectory_entropy: chosen.mean(),
        unsupervised.probability: np.exp(chosen.sum()),
    }
    for reward, value in expected.items():
        assert reward(sampled, using)[1] == pytest.approx(float(value), rel=1e-3)


def test_labels_audit_the_vote_but_do_not_train():
    rewards = {"reward": [unsupervised.majority, scripted.begins_with], "reward_weights": [1, 0]}
    audit = part(unsupervised.audit, truth="begins_with")
    [line], _ = scripted.steps(1, **rewards, shaping=audit)
    vote, truth = (line["batches"][f"reward/{name}"] for name in ("majority", "begins_with"))
    assert (line["batches"]["reward"] == vote).all()
    assert 0 < line["train/reward_accuracy"] == (vote == truth).mean() < 1
    lines = [{"step": 0}, *({"step": s, "train/reward_accuracy": 0.05 / s} for s in range(1, 9))]
    assert unsupervised.collapse_step(lines) == 6 and unsupervised.collapse_step(lines[:6]) is None
