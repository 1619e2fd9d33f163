import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import toy_envs

import jaxrl
from jaxrl import UserError, envs, part
from jaxrl.configs.papers import _pinpad
from jaxrl.control.agent import Clock
from jaxrl.control.agents import critic_free, episodic
from jaxrl.control.frozen import Frozen
from jaxrl.data.replay import Sequences
from jaxrl.data.transitions import Transition
from jaxrl.envs.spaces import Box, Discrete, Spaces
from jaxrl.papers import internal_rl
from jaxrl.papers.internal_rl.pretraining import stream_at
from jaxrl.run import planning
from jaxrl.run.parts import Part

KEY, CLOCK = jax.random.key(0), Clock(np.float32(0), np.uint32(0))
SPACES = Spaces(Box(0, 99, (1,)), Discrete(2))
FIRST = np.array([[1, 0, 0, 0, 0, 1, 0, 0]], bool)


def frozen(agent):
    """With weights far from their start, so that every path matters."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(agent.init, KEY)
    state = jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.4, x.shape), x.dtype), shapes)
    return Frozen(agent, state, None, SPACES, False)


@functools.cache
def base():
    sizes = {"width": 8, "layers": 2, "heads": 2, "kv_heads": 1, "mlp_width": 8, "context": 4}
    return frozen(internal_rl.predictor(SPACES, **sizes))


@functools.cache
def controller():
    return frozen(internal_rl.metacontroller(SPACES, base=base, code=3, rank=2, hidden=5))


def sample(seen=None):
    seen = np.random.default_rng(1).normal(size=(1, 8, 1)) if seen is None else seen
    steps = Transition(seen, FIRST.astype(int), 0.0 * FIRST, FIRST, FIRST, seen, FIRST)
    return Sequences.of(steps, np.ones((1, 8), bool), np.ones(1), np.zeros(1, int))


@jax.jit
def inferred(own, data):
    agent, state = controller()[:2]
    stream = stream_at(agent.steering.net, state.base, data, 1)
    found = agent.infer(own, stream, data, KEY, 0)
    return found, agent.steering.logits(state.base, own, stream, found.code, data)


def test_the_model_acts_a_step_at_a_time_as_it_was_trained_even_past_its_context():
    net, weights, seen = base().agent.observer, base().state.weights, sample().steps.observation[0]
    whole, step = net.unroll(weights, None, seen[:, None], FIRST.T)[1], jax.jit(net.step)
    for time in range(8):
        memory = net.memory(1) if FIRST[0, time] else memory  # noqa: F821
        memory, logits = step(weights, memory, seen[time, None])
        np.testing.assert_allclose(logits, whole[time], atol=1e-5)


def test_steering_a_step_at_a_time_gives_the_switches_and_logits_of_training():
    steering, state = controller().agent.steering, controller().state
    weights, seen = (state.base, state.own.weights), sample().steps.observation
    found, logits = inferred(weights[1], sample())
    perceive, decide = jax.jit(steering.perceive), jax.jit(steering.decide)
    for time in range(8):
        mind = steering.blank(1) if FIRST[0, time] else mind  # noqa: F821
        mind, switch = perceive(*weights, mind, seen[:, time])
        mind, own = decide(*weights, mind._replace(code=found.code[:, time]))
        np.testing.assert_allclose(switch, found.switch[:, time], atol=1e-5)
        np.testing.assert_allclose(own, logits[:, time], atol=1e-4)


def test_the_encoder_sees_its_own_episodes_future_and_no_other():
    seen, own = sample().steps.observation.copy(), controller().state.own.weights
    seen[0, 4] += 3
    before, after = (inferred(own, data)[0].code[0] for data in (sample(), sample(seen)))
    assert abs(before[0] - after[0]).max() > 1e-4
    np.testing.assert_allclose(before[5:], after[5:], atol=1e-6)


@pytest.mark.parametrize("logit", [-50.0, 50.0])
def test_a_shut_switch_holds_the_code_and_every_proposal_pays_its_kl(logit):
    own = jax.tree.map(np.array, controller().state.own.weights)
    own["switch"]["head"]["params"]["bias"][:] = logit
    head = own["encoder"]["head"]["params"]
    head["kernel"][:], head["bias"][:] = 0, [1, 2, 3, *np.log([0.5] * 3)]
    found, _ = inferred(own, sample())
    changed = abs(np.diff(found.code[0], axis=0)).max(axis=1) > 1e-6
    np.testing.assert_array_equal(changed, FIRST[0, 1:] | (logit > 0))
    np.testing.assert_allclose(
        found.terms["kl"][0], (14 + 3 * (0.25 - 1)) / 2 - 3 * np.log(0.5), 1e-5
    )


def test_the_controller_adds_a_linear_map_of_low_rank_and_leaves_the_base_alone():
    agent, state = controller()[:2]
    change = agent.steering.control(state.own.weights, jnp.eye(8), jnp.ones((8, 3))) - np.eye(8)
    assert np.linalg.matrix_rank(change, 1e-4) == 2
    stream = jnp.arange(8.0)
    np.testing.assert_allclose(
        agent.steering.control(state.own.weights, stream, jnp.ones(3)),
        stream + stream @ change,
        atol=1e-3,
    )
    old = agent.init(KEY)
    new, _ = jax.jit(agent.update)(old, sample(), KEY, CLOCK)
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), old, new)
    assert not any(jax.tree.leaves(moved.base)) and all(
        jax.tree.leaves(moved.own.weights["encoder"])
    )


@pytest.mark.parametrize(
    ("logit", "options", "paid"),
    [
        (-50, {"threshold": 0.0}, [1] * 7),
        (50, {}, [1] * 7),
        (-50, {}, [7]),
        (-50, {"longest": 3}, [3, 3, 1]),
    ],
)
def test_a_step_over_codes_lasts_until_the_switch_and_pays_for_all_of_it(logit, options, paid):
    world = Part(toy_envs.counter, {"max_steps": 7})
    own = controller()._replace(state=jax.tree.map(jnp.array, controller().state))
    own.state.own.weights["switch"]["head"]["params"]["bias"] = jnp.full(1, logit, float)
    env = internal_rl.steered(env=world, controller=lambda: own, **options)
    state, step = env.reset(KEY, None)[0], jax.jit(env.step)
    for index, wanted in enumerate(paid):
        state, _, reward, terminated, truncated = step(KEY, state, jnp.ones(3), None)
        assert (reward, terminated, truncated) == (wanted, False, index == len(paid) - 1)
        assert env.metrics(state) == {"code_held": wanted, "ended_by_switch": len(paid) == 7}


def test_the_code_changes_what_is_done():
    def step(key, age, action, params):
        return envs.Step(age + 1, jnp.ones(1), action, True)

    world = dataclasses.replace(toy_envs.counter(), step=step, reset=lambda *_: (0, jnp.ones(1)))
    env = internal_rl.steered(env=lambda: world, controller=controller)
    each = jax.vmap(jax.vmap(env.step, (0, None, None, None)), (None, None, 0, None))
    codes, state = 50 * jax.random.normal(KEY, (8, 3)), env.reset(KEY, None)[0]
    shares = jax.jit(each)(jax.random.split(KEY, 200), state, codes, None).reward.mean(axis=1)
    assert np.ptp(shares) > 0.05  # the same keys would otherwise give the same actions


def lessons(agent, state, data, count):
    def one(state, key):
        return agent.update(state, data, key, CLOCK)

    return jax.jit(lambda: jax.lax.scan(one, state, jax.random.split(KEY, count))[1])()


@pytest.mark.slow
def test_a_price_on_the_kl_lowers_it():
    last = []
    for weight in (0.0, 10.0):
        agent = internal_rl.metacontroller(SPACES, base=base, code=3, hidden=5, kl_weight=weight)
        state = agent.init(KEY)
        state = state._replace(own=state.own._replace(weights=frozen(agent).state.own.weights))
        last.append(lessons(agent, state, sample(), 100)["kl"][-1])
    assert last[1] < last[0] / 2


def test_probes_and_supervised_switches_learn_the_labels():
    label, adam = np.array([[0, 0, 1, 1, 1, 0, 1, 1]]), functools.partial(optax.adam, 0.03)
    data = sample(np.where(label, 2.0, -2.0)[..., None])._replace(label=label)
    for maker, metric in [
        (internal_rl.probe, "probe_accuracy"),
        (internal_rl.supervised_controller, "switch_contrast"),
    ]:
        agent = maker(SPACES, base=base, labels=2, optimizer=adam)
        scores = lessons(agent, agent.init(KEY), data, 100)[metric]
        assert scores[0] < 0.9 and scores[-1] == 1


def test_whole_episodes_are_standardised_together_and_the_rest_get_nothing():
    first = np.array([[0, 1, 0, 0, 1], [1, 0, 1, 1, 0]], bool).T
    last = np.array([[1, 0, 0, 1, 0], [0, 1, 1, 0, 1]], bool).T
    reward = np.array([[9.0, 1, 2, 3, 9], [1, 1, 0, 0, 4]]).T
    steps = Transition(None, None, reward, last, np.zeros_like(last), None, first)
    a, b, c, d = (np.array([6, 2, 0, 4]) - 3) / (np.std([6, 2, 0, 4], ddof=1) + 1e-3)
    found = episodic.advantages(jax.device_put(steps), 1e-3)[0]
    np.testing.assert_allclose(found.T, [[0, a, a, a, 0], [b, b, c, d, d]], rtol=1e-5)


def test_rl_with_no_critic_learns_to_recall():
    config = toy_envs.config("ppo", toy_envs.recall, eval_episodes=64, normalise=[])
    torso = part(jaxrl.models.torsos.recurrent, width=8, encoder=toy_envs.SMALL)
    config.agent = part(critic_free, actor=part(jaxrl.control.actors.fresh, torso=torso))
    config.agent.optimizer.learning_rate = 0.02
    experiment, state, _ = toy_envs.trained(config, 12_800)
    assert experiment.evaluate(state, KEY)["eval/return"] == 1


def test_any_offline_agent_can_imitate_an_expert():
    def tutored():
        def expert(key, state, params):
            return jnp.array([2.75, -25]), 0

        return dataclasses.replace(toy_envs.archery(), expert=expert)

    agent = part(jaxrl.control.agents.bc, torso=toy_envs.SMALL)
    agent.optimizer.learning_rate = 0.01
    config = jaxrl.new_config(jaxrl.control.Imitation, env=tutored, agent=agent, num_envs=2)
    experiment, state, _ = toy_envs.trained(config, 300)
    assert experiment.evaluate(state, KEY)["eval/return"] > -0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": envs.cartpole}, "cartpole has none"),
        ({"rollout_length": 33}, r"window \(32\) must divide"),
    ],
)
def test_imitation_refuses_what_it_cannot_do(changes, message):
    config = _pinpad.pretraining("smoke")
    config.update(changes)
    with pytest.raises(UserError, match=message):
        planning.lower(planning.programs(config, jax.devices()[:1])["advance"])


def test_a_stage_of_the_wrong_kind_or_world_is_refused():
    with pytest.raises(UserError, match="one of internal_rl's two controllers"):
        internal_rl.steered(env=toy_envs.counter, controller=base)
    with pytest.raises(UserError, match=r"stage of internal_rl\.predictor"):
        internal_rl.probe(SPACES, base=controller)
    with pytest.raises(UserError, match=r"steered has float32\[4\]"):
        internal_rl.steered(env=envs.cartpole, controller=controller)
    with pytest.raises(UserError, match="past the base's 2 layers"):
        internal_rl.probe(SPACES, base=base, depth=3)


@pytest.mark.slow
@pytest.mark.parametrize("stage", range(3))
def test_each_stage_at_the_papers_scale_lowers_for_a_tpu(stage):
    config = jaxrl.load_config("papers/internal_rl:paper")
    config = [config.env.controller.agent.base, config.env.controller, config][stage]
    config.seed = 0
    for program in planning.programs(config, jax.devices()).values():
        with jax.sharding.use_abstract_mesh(program.mesh.abstract_mesh):
            traced = program.fn.trace(*program.arguments)
            assert "dot_general" in traced.lower(lowering_platforms=("tpu",)).as_text()
