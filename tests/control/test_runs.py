"""Control under the driver: seeds, resuming, and using the result."""

import dataclasses
import itertools
import json
import shlex
import shutil
import subprocess
import sys

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy_envs
import toys
from PIL import Image

import jaxrl
from jaxrl import UserError, part
from jaxrl.data import replay
from jaxrl.envs import catalogue
from jaxrl.run.config import check
from jaxrl.run.experiment import keys
from jaxrl.run.store import Store


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    config = jaxrl.load_config("control/ppo")
    config.update(steps=40_000, eval_episodes=40)
    return jaxrl.train(config, tmp_path_factory.mktemp("cartpole"))


def test_a_policy_from_our_cartpole_scores_the_same_on_gymnasiums(cartpole):
    ours, env, scores = cartpole.metrics[-1]["eval/return"], gymnasium.make("CartPole-v1"), []
    for seed in range(20):
        (observation, _), over = env.reset(seed=seed), False
        scores.append(0)
        while not over:
            observation, reward, *ends, _ = env.step(cartpole.policy(observation))
            scores[-1], over = scores[-1] + reward, any(ends)
    hosted = cartpole.evaluate(overrides={"env": "gymnasium:CartPole-v1", "eval_episodes": "20"})
    assert ours > 300
    assert [np.mean(scores), hosted["eval/return"]] == pytest.approx([ours] * 2, rel=0.1)


def test_steps_are_rounded_up_to_whole_rollouts(cartpole):
    assert [line["step"] for line in cartpole.metrics] == [0, 10_240, 20_480, 30_720, 40_960]
    assert cartpole.evaluate().items() <= cartpole.metrics[-1].items()


def test_the_export_acts_as_the_policy_does_without_jaxrl(cartpole, tmp_path):
    seen = np.random.default_rng(0).normal(0, 0.1, (64, 4)).astype(np.float32)
    np.save(tmp_path / "seen.npy", seen)
    script = """if True:
        import sys, jax, numpy
        sys.modules["jaxrl"] = None
        policy = jax.export.deserialize(bytearray(open("out/policy.jaxexport", "rb").read()))
        print(policy.call(numpy.load("seen.npy")).tolist())
    """
    cartpole.export(tmp_path / "out")
    actions = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert actions == cartpole.policy(seen).tolist()
    assert set(actions) == {0, 1}
    with pytest.raises(UserError, match=r"shape \(4,\)"):
        cartpole.policy(np.zeros(3))


def test_statistics_are_saved_and_evaluation_leaves_them_alone(tmp_path):
    config = toy_envs.config("ppo", "Pendulum-v1", eval_episodes=2)
    experiment, state, _ = toy_envs.trained(config, 1280)
    before, seen = jax.device_get(state.arrays["normalisers"]), np.float32([[1, 0, 2], [0, 1, -3]])
    experiment.evaluate(state, jax.random.key(0))
    chex.assert_trees_all_equal(state.arrays["normalisers"], before)
    assert before["observations"].weight == 1280
    experiment = check(config).experiment()
    state = experiment.advance(experiment.init(keys(0).init), 1280)[0]
    reloaded = jaxrl.train(config, tmp_path).policy
    np.testing.assert_array_equal(reloaded(seen), experiment.policy(state)(seen))
    state.arrays["normalisers"] = jax.tree.map(np.ones_like, state.arrays["normalisers"])
    assert (reloaded(seen) != experiment.policy(state)(seen)).all()


def replaying(**changes):
    settings = {"replay": part(replay.prioritised, capacity=300), "log_every": 200} | changes
    return toy_envs.config("dqn", settings.pop("env", "CartPole-v1"), **settings)


def cut_and_resumed(config, folder):
    """A whole run's lines and arrays, and the same after losing its second half."""
    config.checkpoint_every = config.steps // 2
    run = jaxrl.train(config, folder)
    results = [[(toys.timeless(own), toys.saved_arrays(own)) for own in run.seeds.values()]]
    shutil.rmtree(list(run.seeds.values())[-1].path / "checkpoints" / str(config.steps))
    jaxrl.train(config, folder)
    return [*results, [(toys.timeless(own), toys.saved_arrays(own)) for own in run.seeds.values()]]


@pytest.mark.parametrize("changes", [{"seeds": 3}, {"env": "gymnasium:CartPole-v1", "seeds": 2}])
def test_resuming_is_exact_with_environments_and_replay(tmp_path, changes):
    whole, resumed = cut_and_resumed(replaying(**changes), tmp_path)
    assert whole == resumed
    assert len({str(own) for own in whole}) == changes["seeds"]


@pytest.mark.slow
def test_each_seed_is_a_whole_run_that_matches_training_it_alone(tmp_path):
    run = jaxrl.train(replaying(seed=4, seeds=3, steps=200, eval_episodes=3), tmp_path / "all")
    alone = jaxrl.train(replaying(seed=6, steps=200, eval_episodes=3), tmp_path / "alone")
    assert list(run.seeds) == [4, 5, 6]
    assert run.seeds[6].config == alone.config
    assert toys.timeless(run.seeds[6])[-1] == pytest.approx(toys.timeless(alone)[-1], rel=1e-3)
    mean = np.mean([own.metrics[-1]["eval/return"] for own in run.seeds.values()])
    assert [run.metrics[-1]["eval/return"], run.evaluate()["eval/return"]] == pytest.approx(
        [mean] * 2
    )
    with pytest.raises(UserError, match="has 3 seeds. Choose one"):
        run.export(tmp_path / "out")
    with pytest.raises(UserError, match="is one seed of"):
        jaxrl.train(replaying(seed=6), run.seeds[6].path)


def test_seeds_are_spread_over_the_devices():
    experiment = check(replaying(seeds=3)).experiment()
    state = experiment.init(jax.random.split(jax.random.key(0), 3))
    assert {len(leaf.devices()) for leaf in jax.tree.leaves(state.arrays)} == {2}


@pytest.mark.parametrize(
    ("kind", "seeds"), [(replay.uniform, 1), (replay.prioritised, 1), (replay.prioritised, 4)]
)
def test_training_never_copies_the_replay_buffer(kind, seeds):
    config = replaying(replay=part(kind, capacity=4_000_000), seeds=seeds)
    fn, arguments, *_ = check(config).experiment().programs()["advance"]
    assert fn.lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 2_000_000


class Drifting(gymnasium.Env):
    """No seed makes it repeat itself."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    clock = itertools.count()

    def __init__(self, *, breaks_at=None):
        self.breaks_at, self.age = breaks_at, 0

    def reset(self, *, seed=None, options=None):
        return np.float32([next(self.clock)]), {}

    def step(self, action):
        self.age += 1
        if self.age == self.breaks_at:
            raise RuntimeError("the simulator broke")
        return self.reset()[0], 1.0, False, False, {}


@pytest.mark.slow
def test_episodes_that_cannot_be_repeated_start_anew_and_replay_does_not_join_them(
    tmp_path, caplog
):
    _, state, _ = toy_envs.trained(replaying(env=Drifting), 100)
    state, _ = check(replaying(env=Drifting)).experiment().advance(state, 20)
    first = np.asarray(state.arrays["replay"].steps.first)[0, :120].reshape(12, 10)
    assert (
        first.all(axis=1).tolist()
        == first.any(axis=1).tolist()
        == [n in (0, 10) for n in range(12)]
    )
    assert "10 unfinished episodes did not repeat" in caplog.text


def test_a_host_environments_exception_stops_the_run_with_its_message(tmp_path):
    with pytest.raises(UserError, match="RuntimeError: the simulator broke"):
        jaxrl.train(replaying(env=part(Drifting, breaks_at=25)), tmp_path)
    assert (tmp_path / "checkpoints/200/commit.json").exists()


@pytest.mark.parametrize(
    ("name", "env", "agent"),
    [
        ("dqn", "gridworld", {"torso": "conv", "value": "two_hot"}),
        ("sac", "Pendulum-v1", {}),
        ("td3", "point_maze", {}),
        ("ppo", "Pendulum-v1", {"torso": "recurrent"}),
    ],
)
def test_every_agent_exports(name, env, agent, tmp_path):
    made = check(toy_envs.config(name, env, agent)).experiment()
    policy = made.policy(made.init(jax.random.key(0)))
    policy.export(tmp_path)
    described = json.loads((tmp_path / "policy.json").read_text())
    kind, memory = described["observation"], np.float32([described["initial_memory"]] * 5)
    seen = (np.random.default_rng(0).random((5, *kind["shape"][1:])) > 0.5).astype(kind["dtype"])
    call = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes())).call
    action = call(seen, memory)[0] if memory.size else call(seen)
    np.testing.assert_allclose(action, policy(seen), atol=1e-6)


@pytest.mark.slow
def test_a_run_that_cannot_learn_says_so(tmp_path, caplog):
    jaxrl.train(replaying(steps=50), tmp_path)
    assert "within config.warmup" in caplog.text and "end value" not in caplog.text
    jaxrl.train(replaying(steps=200), tmp_path)
    assert "config.agent.optimizer.learning_rate stays at its end value" in caplog.text


def test_a_diverged_run_stops_and_is_not_saved(tmp_path):
    with pytest.raises(UserError, match="diverged after step 0: .*train/critic_loss"):
        jaxrl.train(replaying(agent={"optimizer": part(optax.sgd, learning_rate=1e30)}), tmp_path)
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_reward_that_is_not_finite_costs_some_updates_and_nothing_else(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue, "check_environment", lambda env: None)  # which would find it

    def spiteful():
        env = toy_envs.counter()

        def step(key, age, action, params):
            rare = jax.random.uniform(key) > 0.998
            return env.step(key, age, action, params)._replace(reward=jnp.where(rare, jnp.nan, 1.0))

        return dataclasses.replace(env, step=step)

    config = toy_envs.config(name, spiteful, normalise="rewards", steps=2048, log_every=512)
    if name == "dqn":
        config.update(replay=part(replay.prioritised, capacity=500), batch_size=16)
    else:
        config.agent.update(epochs=1, minibatches=2)
    run = jaxrl.train(config, tmp_path)  # which saves nothing that is not finite
    assert 0 < run.metrics[-1]["train/skipped_updates"] < (32 if name == "ppo" else 100)
    assert run.policy(np.ones(1)) in (0, 1)


def test_counts_stay_exact_past_32_bits(tmp_path):
    start = 10 * 2**32 - 50
    seen = part(
        lambda step: (step > 4e10) * 1.0
    )  # an epsilon that tells if the device's count wrapped
    config = toy_envs.config("dqn", toy_envs.counter, {"epsilon": seen}, steps=100, log_every=100)
    jaxrl.train(config, tmp_path)
    store = Store(tmp_path, check(config).experiment(), lambda: None)
    records = {"step": start, "seeds": [{"episodes": 2**31, "host": None, "stream": 0}]}
    store.save(start, store.restore(limit=100)[1]._replace(records=records), keep=1)
    config.update(steps=start + 300, eval_every=0, checkpoint_every=0)
    *_, before, last = jaxrl.train(config, tmp_path).metrics
    assert 2**32 < before["step"] < last["step"] == start + 300
    assert last["train/episodes"] == 2**31 + 100
    step, state = store.restore(limit=config.steps)
    assert step == state.records["step"] == start + 300
    steps = jax.tree.map(lambda x: x[0, 100:400].ravel(), state.arrays["replay"].steps)
    for age in range(3):  # a greedy policy would have one action for each
        assert 0.3 < steps.action[steps.observation == age].mean() < 0.7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn --config.env=Pendulum-v1", "These fit: control/ppo, control/sac, control/td3 and"),
        ("sac --config.env=CartPole-v1", "These fit: control/ppo, control/dqn and"),
        ("td3 --config.env=gymnasium:CartPole-v1", "TD3 needs continuous actions"),
        ("ppo --config.env=CartPole", "Did you mean"),
        ("ppo --config.env=Nothing-v3", "Gymnasium cannot make 'Nothing-v3'"),
        ("ppo --config.agent.torso=conv", "needs [height, width, channel]"),
        ("ppo --config.agent.minibatches=7", "must divide"),
        ("ppo --config.agent=dqn", "learns from replay"),
        ("dqn --config.agent=ppo", "is on-policy"),
        ("dqn --config.agent.torso=recurrent", "cannot train a recurrent torso"),
        ("dqn --config.agent.bootstrap=n_step", "double_q"),
        ("sac --config.env=point_maze --config.env.layout=...,#.#,S#G", "cut S off"),
        ("sac --config.agent.critic.subset=3", "exceeds its size"),
    ],
)
def test_what_cannot_work_is_refused(cli, tmp_path, words, message):
    name, *flags = words.split()
    status, _, err = cli("train", f"control/{name}:smoke", *flags, "--workdir", tmp_path)
    assert status == 2
    assert message in err


def test_a_users_environment_is_checked_and_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "gymnax", None)
    (tmp_path / "my.py").write_text(
        "import dataclasses, jaxrl\n"
        "def step(key, state, action, params):\n"
        "    return 1 if action else 0\n"
        "def env():\n"
        "    return dataclasses.replace(jaxrl.envs.cartpole(), step=step)\n"
    )
    for env, message in (
        (f"{tmp_path}/my.py:env", "my.py, line 3"),
        ("Asterix-MinAtar", "jaxrl[gymnax]"),
    ):
        status, _, err = cli(
            "train", "control/ppo", f"--config.env={env}", "--workdir", tmp_path / "run"
        )
        assert (status, message in err) == (2, True)


def test_training_ends_with_returns_and_commands_that_work(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("train", "control/ppo:smoke")
    assert (status, "Return over 4 fresh episodes" in out) == (0, True)
    for command in out.partition("Next:\n")[2].splitlines()[:2]:
        assert cli(*shlex.split(command)[1:])[0] == 0, command
    with Image.open("runs/ppo-smoke.gif") as film:
        assert film.n_frames > 5
