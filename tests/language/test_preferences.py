import itertools

import jax
import numpy as np
import optax
import pytest
import scripted
import toys

import jaxrl
from jaxrl import UserError, language, part
from jaxrl.language import objectives
from jaxrl.run.config import check
from jaxrl.tasks import Problem
from jaxrl.tasks.problems import Listed

PLANTED = {"a": 0.0, "b": np.log(2), "c": np.log(4)}


def votes():
    """Each order of two words comes exactly as often as Bradley and Terry would have it."""
    rows = [
        Problem("d e", {"chosen": a, "rejected": b})
        for a, b in itertools.permutations(PLANTED, 2)
        for _ in range(round(np.exp(max(PLANTED[a] - PLANTED[b], 0))))
    ]
    return Listed(rows, rows)


def config(experiment, **changes):
    rate = part(jaxrl.schedules.linear, peak=3e-3)
    usual = {"model": toys.model, "task": votes, "optimizer": part(optax.adam, learning_rate=rate)}
    usual |= {"prompts": 11, "steps": 120, "max_new_tokens": 6, "micro_batch": None}
    return jaxrl.new_config(experiment, **usual | changes)


def test_dpo_reaches_the_reference_tilted_by_the_planted_reward(tmp_path):
    given = config(language.Preferences, objective=part(objectives.dpo, beta=0.5))
    experiment = check(given).experiment()
    state = experiment.init(key := jax.random.key(0))
    assert experiment._held_out_terms(state, key)["preference_loss"] == pytest.approx(np.log(2))
    for _ in range(given.steps):
        state, _ = experiment.step(state)
    using = experiment._onlooker(state, key)
    batch = using.written([Problem("d e")] * 3, list(PLANTED))
    gain = (using.score(batch).logprob - using.score(batch, model="reference").logprob).sum(axis=1)
    np.testing.assert_allclose(0.5 * (gain - gain[0]), list(PLANTED.values()), atol=0.03)


def test_a_reward_model_recovers_planted_scores_and_serves_the_next_stage(tmp_path):
    stage = config(language.RewardModelling, model=None)
    stage.optimizer.learning_rate.peak = 1e-2
    given = toys.config(reward=part(language.rewards.reward_model, model=stage), steps=25)
    given.update(task=lambda: Listed([Problem("d e")], []), max_new_tokens=1, dump_every=1)
    given.update(group_size=32, optimizer=part(optax.adam, learning_rate=3e-3))
    stage.max_new_tokens = 6
    run = jaxrl.train(given, tmp_path)
    dumps = [
        np.load(file) for file in sorted(tmp_path.glob("batches/*.npz"), key=lambda f: int(f.stem))
    ]
    scores = {
        k: v for dump in dumps for k, v in zip(dump["completion"], dump["reward"], strict=True)
    }
    found = [scores[word] - scores["a"] for word in PLANTED]
    np.testing.assert_allclose(found, list(PLANTED.values()), atol=0.05)
    assert run.metrics[-1]["train/reward"] > dumps[0]["reward"].mean() + 0.2
    with pytest.raises(UserError, match="config.model is a reward model"):
        scripted.context(model=str(tmp_path / "stages" / "reward.0.model"))


def test_whole_groups_give_one_gradient_however_the_batch_is_split():
    def gradient(micro_batch):
        changes = {"objective": objectives.dpo, "advantage": [], "micro_batch": micro_batch}
        learner = toys.experiment(**changes, optimizer=part(optax.sgd, learning_rate=1.0))._learner
        batch = toys.batch(sizes=(4, 2, 3))
        batch = batch.replace(reward=np.arange(9.0) % 3, reference_logprob=batch.advantage)
        return learner.update(learner.init(toys.weights()), {}, batch, 0).trainable.weights

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), gradient(1), gradient(None)
    )


def test_a_task_without_pairs_is_told_how_to_get_some():
    experiment = check(config(language.Preferences, task=scripted.taught)).experiment()
    with pytest.raises(UserError, match="need the texts `chosen` and `rejected`.*pairs=spoilt"):
        experiment.init(jax.random.key(0))


def test_a_reply_that_is_too_long_is_found_before_training_however_short_its_prompt():
    def rows():
        usual = [{"prompt": "a b c", "chosen": "a", "rejected": "b"}] * 300
        return [*usual, {"prompt": "d", "chosen": "a", "rejected": "b " * 9}]

    with pytest.raises(UserError, match="row 301, `rejected`: the completion has 10 tokens"):
        check(config(language.Preferences, task=rows)).experiment().init(jax.random.key(0))


def test_a_reward_model_refuses_an_objective_that_would_not_train_it():
    with pytest.raises(UserError, match="RewardModelling needs an objective .* not likelihood"):
        check(config(language.RewardModelling, objective="likelihood")).experiment()
