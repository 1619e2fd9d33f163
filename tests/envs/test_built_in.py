import gymnasium
import jax
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs.catalogue import BUILT_IN

KEY = jax.random.key(0)
# What to push with, so that some episodes reach their goal.
SPEED = {"Acrobot-v1": 5, "MountainCar-v0": 1, "MountainCarContinuous-v0": 1}


def compare(ours, theirs, name):
    """Steps both from Gymnasium's state, since chaos would magnify float32's rounding."""
    step, rng, endings = jax.jit(ours.step), np.random.default_rng(0), 0
    theirs.action_space.seed(0)
    observation, _ = theirs.reset(seed=0)
    for _ in range(1500):
        action = theirs.action_space.sample()
        if name in SPEED and rng.random() < 0.8:
            push = np.sign(observation[SPEED[name]])
            action = np.float32([push]) if np.ndim(action) else int(push + 1)
        moved = step(KEY, np.float32(theirs.unwrapped.state), action, ours.params)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        np.testing.assert_allclose(
            moved.observation, observation, rtol=1e-4, atol=2e-4 * np.abs(observation).max()
        )
        assert (float(moved.reward), bool(moved.terminated)) == (
            pytest.approx(reward, abs=1e-4),
            terminated,
        )
        endings += terminated
        if terminated or truncated:
            observation, _ = theirs.reset()
    assert endings or name == "Pendulum-v1"


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_step_is_gymnasiums(name):
    ours, theirs = BUILT_IN[name](), gymnasium.make(name)
    compare(ours, theirs, name)
    assert ours.max_steps == theirs.spec.max_episode_steps
    for field in ("low", "high"):
        np.testing.assert_equal(*(getattr(e.action_space, field, 0) for e in (ours, theirs)))


def test_other_physics_are_gymnasiums_too():
    cartpole, pendulum, acrobot = map(gymnasium.make, ("CartPole-v1", "Pendulum-v1", "Acrobot-v1"))
    vars(cartpole.unwrapped).update(length=1.5, masspole=0.4, total_mass=1.4, polemass_length=0.6)
    compare(envs.cartpole(half_length=1.5, pole_mass=0.4), cartpole, "CartPole-v1")
    vars(pendulum.unwrapped).update(g=4.0, m=2.0, l=0.7)
    compare(envs.pendulum(gravity=4.0, mass=2.0, length=0.7), pendulum, "Pendulum-v1")
    for link in "12":
        sizes = {"LINK_LENGTH_": 0.8, "LINK_COM_POS_": 0.4, "LINK_MASS_": 0.6}
        vars(acrobot.unwrapped).update({name + link: value for name, value in sizes.items()})
    compare(envs.acrobot(length=0.8, mass=0.6), acrobot, "Acrobot-v1")


@pytest.mark.parametrize("name", BUILT_IN)
def test_episodes_start_as_gymnasiums_do(name):
    ours, theirs = BUILT_IN[name](), gymnasium.make(name)
    found = jax.vmap(ours.reset, (0, None))(jax.random.split(KEY, 2000), ours.params)[1]
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    deciles = [np.quantile(x, [0, 0.1, 0.5, 0.9, 1], axis=0) for x in (found, expected)]
    assert (np.abs(deciles[0] - deciles[1]) <= 0.08 * np.ptp(expected, axis=0)).all()


@pytest.mark.parametrize("make", [*BUILT_IN.values(), envs.gridworld, envs.point_maze])
def test_each_passes_the_checker_and_draws_its_state(make):
    envs.check_environment(env := make())
    states = (jax.device_get(env.reset(jax.random.key(seed), env.params)[0]) for seed in (0, 1))
    first, second = (env.render(state, env.params) for state in states)
    assert (first.dtype, first.shape[2]) == (np.uint8, 3)
    assert (first != second).any()


def walk(env, actions):
    state, step = env.reset(KEY, env.params)[0], jax.jit(env.step)
    for action in actions:
        yield (moved := step(KEY, state, np.array(action), env.params))
        state = moved.state


def test_the_gridworld_blocks_at_walls_and_pays_at_the_goal():
    steps = list(walk(envs.gridworld(layout=["S#G", "..."]), [1, 0, 2, 1, 1, 0]))
    cells = [np.argwhere(step.observation[..., 2])[0].tolist() for step in steps]
    assert cells == [[1, 1], [1, 1], [2, 1], [2, 2], [2, 3], [1, 3]]
    assert [(float(s.reward), bool(s.terminated)) for s in steps] == [(0, False)] * 5 + [(1, True)]


def test_levels_are_solvable_varied_and_decided_by_their_number():
    levels = jax.device_get(envs.gridworld(size=6, wall_density=0.5, levels=60).params)
    for walls, start, goal in zip(*levels, strict=True):
        reached = {tuple(start)}
        for _ in range(36):
            near = {
                (r + a, c + b) for r, c in reached for a, b in ((0, 1), (1, 0), (0, -1), (-1, 0))
            }
            reached |= {cell for cell in near if not walls[cell]}
        assert tuple(goal) in reached - {tuple(start)}
    assert len(np.unique(levels.walls, axis=0)) == 60
    later = envs.gridworld(size=6, wall_density=0.5, levels=10, first_level=50).params
    np.testing.assert_array_equal(later.walls, levels.walls[50:])


def test_the_point_must_go_round_the_wall():
    assert not any(step.reward for step in walk(envs.point_maze(speed=1.0), [(-1.0, 0.0)] * 9))
    route = [(0.0, 1.0)] * 9 + [(-1.0, 0.0)] * 9 + [(0.0, -1.0)] * 9
    assert any(step.reward and step.terminated for step in walk(envs.point_maze(), route))


@pytest.mark.parametrize("layout", [["S.", "G"], ["S.."], ["SxG"], ["S#G"]])
def test_a_faulty_layout_is_refused(layout):
    with pytest.raises(UserError, match="layout"):
        envs.gridworld(layout=layout)
