"""Papers that change what is sampled, or what a group holds."""

import dataclasses

import jax
import numpy as np
import pytest
import scripted
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.language import corrections, rollouts
from jaxrl.papers import a_lol, cure, drive, ead, rast, scalerl, seele, visurf
from jaxrl.run.parts import Part

SHOWN = {problem.prompt: problem.demonstration for problem in scripted.taught().train}


def rolled(rollout, state=None, count=4, step=0, changes=None, **options):
    using, ledger, _ = scripted.context(step, **changes or {})
    return *rollout(state, using.propose(count), using, **options), ledger


def test_an_interruption_is_written_in_at_no_loss_and_the_reply_goes_on_from_it():
    _, batch, ledger = rolled(scalerl.interrupting, phrase="f g", reserve=2)
    long = batch.length > 2
    assert 0 < ledger.logged["interrupted"] == long.mean() < 1 and batch.finished.all()
    assert (batch.given == long[:, None] & np.isin(np.arange(6), [2, 3])).all()
    assert not (batch.mask & batch.given).any() and batch.mask[long, 4].all()
    assert all(text.split()[2:4] == ["f", "g"] for text in batch.completion[long])
    scripted.assert_drawn_from_the_toy(batch)


def test_cure_branches_just_before_the_least_certain_token():
    using, *_ = scripted.context()
    batch = cure.branching(None, using.propose(6), using, candidates=1)[1]
    entropy = using.score(batch).entropy
    for first in batch.firsts:
        words = range(1, batch.length[first] - batch.stopped[first])
        fork, own = (
            max(words, key=entropy[first].__getitem__, default=0),
            slice(first + 1, first + 4),
        )
        assert batch.given[first : first + 4].sum(axis=1).tolist() == [0, fork, fork, fork]
        assert (batch.tokens[own, :fork] == batch.tokens[first, :fork]).all()
    assert batch.given.any() and not (batch.mask & batch.given).any()
    scripted.assert_drawn_from_the_toy(batch)


@pytest.mark.parametrize("options", [{"branches": 0}, {"until": 0}])
def test_without_branches_cure_is_plain_groups(options):
    assert (rolled(cure.branching, **options)[1].tokens == rolled(rollouts.groups)[1].tokens).all()


@pytest.mark.parametrize("middle", [0.2, 0.5, 0.8])
def test_seele_homes_in_on_the_share_that_gives_half(middle):
    shares = [0.95]
    for _ in range(4):
        accuracies = 1 / (1 + np.exp(-12 * (np.array([shares]) - middle)))
        shares.append(seele.sweet_spot(np.array([shares]), accuracies)[0])
    assert shares[-1] == pytest.approx(middle, abs=0.05)


def test_seele_reveals_less_after_a_success_and_remembers_its_share():
    state, batch, ledger = rolled(seele.hinting, rounds=2)
    shown = batch.hint.sum(axis=1).reshape(4, 2, 2)
    assert (
        (shown[:, 0] == 3).all() and (shown[:, 1] < 3).all() and ledger.logged["hint_share"] < 0.75
    )
    for text, problem, count in zip(batch.completion, batch.problem, shown.ravel(), strict=True):
        assert text.split()[:count] == problem.demonstration.split()[:count]
    assert not (batch.hint & batch.mask).any()
    scripted.assert_drawn_from_the_toy(batch)
    again = rolled(seele.hinting, state, rounds=2)[1].hint.sum(axis=1)[::4]
    assert again.tolist() == np.rint(4 * state[1]).tolist() != [3] * 4


def test_visurfs_label_has_an_advantage_only_where_every_sample_fails():
    changes = {"rollout": visurf.with_label, "correction": corrections.truncated_importance}
    [line], _ = scripted.steps(1, prompts=8, **changes)
    found = line["batches"]
    reward, advantage = found["reward"].reshape(8, 5), found["advantage"][:, 0].reshape(8, 5)
    failed = ~reward[:, :4].any(axis=1)
    assert 0 < failed.mean() == line["train/labels_used"] < 1
    assert (advantage[failed, 4] > 1).all() and np.abs(advantage[~failed, 4]).max() < 1e-5
    assert found["completion"][4::5].tolist() == [SHOWN[text] for text in found["prompt_text"][::5]]
    np.testing.assert_allclose(found["weight"][found["mask"]], 1, atol=1e-3)
    assert line["train/reward"] == pytest.approx(reward[:, :4].mean())


def test_a_lol_keeps_the_demonstrations_that_beat_the_reference_by_how_much():
    def mixed():
        """Every other demonstration is wrong."""
        problems = scripted.taught().train
        problems[::2] = [dataclasses.replace(one, demonstration="") for one in problems[::2]]
        return problems

    changes = {"task": mixed, "rollout": a_lol.leftover_lunch, "advantage": [], "group_size": 64}
    _, batch, ledger = rolled(a_lol.leftover_lunch, count=10, changes=changes)
    assert all(batch.completion) and ledger.logged["discarded"] >= 0.4
    for row in range(10):
        prompt, tokens = scripted.own_tokens(batch, row)
        value = np.exp(toys.plain_logprobs(prompt, tokens[:1]))[0]
        assert batch.advantage[row, 0] == pytest.approx(1 - value, abs=0.2)


def test_drive_goes_on_to_wide_groups_of_the_problems_that_failed_most():
    rollout = part(drive.hard_focus, starts=[3, 5], keep=[4, 2], widen=2)
    lines, _ = scripted.steps(7, prompts=4, rollout=rollout)
    rates, seen = {}, []
    for step, found in enumerate(line["batches"] for line in lines):
        size = 4 if step < 3 else 8
        seen.append(set(prompts := found["prompt_text"][::size]))
        assert found["group"].tolist() == [row // size for row in range(16)]
        if step == 3:
            worst = sorted(rates.values())[3]
            assert max(rates[prompt] for prompt in prompts) <= worst < max(rates.values())
        rates |= dict(zip(prompts, found["reward"].reshape(-1, size).mean(axis=1), strict=True))
    assert len(seen[3] | seen[4]) == 4 and seen[5] == seen[6] < seen[3] | seen[4]


def test_ead_samples_at_the_temperature_of_each_position_and_step():
    transform = part(ead.annealed, span=3.0, growth=2.0, plain_tokens=1, coolest=0.4)
    changes = {"logit_transform": transform, "correction": corrections.truncated_importance}
    using, *_ = scripted.context(1, **changes)
    batch = using.sample(using.propose(4))
    for position in range(6):
        temperature = max(2.2 - np.exp(position / 5), 0.4) if position else 1
        row = np.flatnonzero(batch.length > position)[0]
        expected = toys.plain_logprobs(*scripted.own_tokens(batch, row), temperature)[position]
        assert batch.sampler_logprob[row, position] == pytest.approx(expected, abs=1e-4)


def small(*, seed=1, words=tuple(toys.WORDS)):
    made = jaxrl.models.from_scratch(layers=1, width=18, heads=3, kv_heads=1, words=list(words))
    return dataclasses.replace(made, load=lambda: toys.sharp_params(made.network, seed))


@pytest.mark.parametrize("strength", [0.0, 0.7])
def test_rast_adds_the_small_models_change_to_the_large_ones_logits(strength):
    members = {"large": toys.model, "small": small, "tuned": part(small, seed=2)}
    using, *_ = scripted.context(model=part(rast.transfer, **members, strength=strength))
    batch = using.sample(using.propose(2))
    for row in (0, 7):
        prompt, tokens = scripted.own_tokens(batch, row)
        large, base, tuned = (
            m.logits(np.r_[prompt, tokens]) for m in (toys.model(), small(), small(seed=2))
        )
        logs = jax.nn.log_softmax(large + strength * (tuned - base))[len(prompt) - 1 :]
        expected = logs[np.arange(len(tokens)), tokens]
        np.testing.assert_allclose(batch.sampler_logprob[row, : len(tokens)], expected, atol=1e-4)


def test_rast_refuses_another_vocabulary():
    other = Part(small, {"words": toys.WORDS[::-1]})
    with pytest.raises(UserError, match="large and tuned models must have the same vocabulary"):
        _ = rast.transfer(large=Part(toys.model), small=Part(small), tuned=other).tokenizer
