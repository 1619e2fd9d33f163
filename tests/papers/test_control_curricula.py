import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import toy_envs

import jaxrl
from jaxrl import UserError, envs, part
from jaxrl.control import Curriculum
from jaxrl.control.curricula import Results
from jaxrl.envs import Box, Discrete
from jaxrl.ops import mixtures
from jaxrl.papers import alp_gmm, plr

KEY = jax.random.key(0)


def corridors():
    """Task `n` lasts `n + 1` steps, and pays `n` for each."""

    def begin(key, task, params):
        return (task, 0), jnp.zeros(1)

    def step(key, state, action, params):
        return envs.Step((state[0], state[1] + 1), jnp.zeros(1), state[0], state[1] == state[0])

    own = {"begin": begin, "step": step, "reset": lambda key, params: begin(key, 0, params)}
    return envs.Environment(**vars(toy_envs.counter(max_steps=50)) | own | {"tasks": Discrete(30)})


def scripted(tasks):
    """Proposes tasks 2 and 20, and keeps the last return of each task."""

    def observe(state, played, results):
        return state.at[jnp.where(results.ended, played, 99)].set(results.score, mode="drop")

    return Curriculum(
        init=lambda key: jnp.zeros(tasks.size),
        propose=lambda state, count, key: (state, jnp.resize(jnp.array([2, 20]), count)),
        observe=observe,
    )


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_curriculum_hears_whole_episodes_of_its_own_tasks_and_is_left_out_of_evaluation(name):
    config = toy_envs.config(name, corridors, curriculum=scripted, eval_episodes=2)
    experiment, state, _ = toy_envs.trained(config, 1280)
    heard = np.asarray(state.arrays["curriculum"].own[0])
    assert {task: heard[task] for task in np.flatnonzero(heard)} == {2: 6, 20: 420}
    assert experiment.evaluate(state, KEY)["eval/length"] == 1


def test_level_replay_mixes_rank_staleness_and_new_levels():
    curriculum = plr.level_replay(Discrete(5), temperature=0.5)
    played, error = jnp.array([0, 1, 2, 1, 3]), jnp.array([0.2, 0.1, 0.9, 0.7, 5.0])
    results = Results(jnp.ones(5, bool), played != 3, jnp.zeros(5), error)
    state = curriculum.observe(curriculum.init(KEY), played, results)
    by_rank, idle = np.array([3, 2, 1]) ** -2.0, np.array([4, 1, 2])
    replayed = 0.7 * by_rank / by_rank.sum() + 0.3 * idle / idle.sum()
    drawn = np.bincount(curriculum.propose(state, 100_000, KEY)[1]) / 100_000
    np.testing.assert_allclose(drawn, [*(0.6 * replayed), 0.2, 0.2], atol=0.005)


def test_a_mixture_finds_its_components_and_their_number():
    rng, means = np.random.default_rng(0), np.array([[-1, 0], [1, 1], [1, -1]])
    spread = np.array([[0.02, 0.015], [0.015, 0.02]])
    points = means[np.arange(900) % 3] + rng.multivariate_normal([0, 0], spread, 900)
    found = jax.jit(mixtures.best_fit, static_argnums=(1, 2))(points, 2, 4, KEY)
    true = np.mean([scipy.stats.multivariate_normal(m, spread).pdf(points) for m in means], axis=0)
    gaps = jax.nn.logsumexp(found.joint(points), axis=1) - np.log(true)
    assert 0 < gaps.mean() < 0.03 and (found.weight > 0.1).sum() == 3


def test_alp_gmm_unlocks_more_of_the_authors_toy_space_than_uniform_tasks():
    def mastered(uniform_share):
        tasks = Box(0, 0.999, (2,))
        teacher = alp_gmm.progress(tasks, uniform_share=uniform_share, components=4, history=4096)

        def episode(carry, key):
            state, skill = carry
            state, task = teacher.propose(state, 1, key)
            row, column = 1 + (10 * task[0]).astype(int)
            opened = (
                (row + column == 2)
                | (skill[row - 1, column] >= 15)
                | (skill[row, column - 1] >= 15)
            )
            skill = skill.at[row, column].add(opened & (skill[row, column] < 20))
            yes, score = jnp.ones(1, bool), skill[row, column][None] / 20
            return (teacher.observe(state, task, Results(yes, yes, score, score)), skill), None

        start = teacher.init(KEY), jnp.zeros((11, 11))
        return (jax.lax.scan(episode, start, jax.random.split(KEY, 8000))[0][1] >= 15).sum()

    assert mastered(0.2) > 2 * mastered(1.0)


@pytest.mark.parametrize(
    ("name", "env", "changes", "message"),
    [
        (
            "ppo",
            envs.cartpole,
            {"curriculum": plr.level_replay},
            "level_replay needs.*cartpole has",
        ),
        ("ppo", corridors, {"curriculum": alp_gmm.progress}, "use plr.level_replay"),
        ("drqn", corridors, {"curriculum": plr.level_replay}, "level_replay.*drqn has none"),
        ("ppo", envs.cartpole, {"eval_env": envs.acrobot}, r"eval_env has float32\[6\]"),
    ],
)
def test_what_cannot_combine_is_refused_by_name(tmp_path, name, env, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.train(toy_envs.config(name, env, eval_episodes=1, **changes), tmp_path)


def test_evaluation_can_have_its_own_environment():
    own = part(toy_envs.counter, max_steps=7)
    config = toy_envs.config("ppo", toy_envs.counter, eval_env=own, eval_episodes=2)
    experiment, state, metrics = toy_envs.trained(config, 1280)
    assert (metrics["train/return"], experiment.evaluate(state, KEY)["eval/return"]) == (3, 7)
