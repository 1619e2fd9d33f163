import jax
import numpy as np
import pytest
import toy_envs
import toys

import jaxrl
from jaxrl import UserError, envs
from jaxrl.envs.vector import DeviceVector

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("package", "env"),
    [("mujoco", "HalfCheetah-v4"), ("mujoco_playground", "playground:CartpoleBalance")],
)
def test_mujoco_resumes_exactly_in_the_middle_of_an_episode(tmp_path, package, env):
    pytest.importorskip(package)
    config = toy_envs.config("ppo", env, checkpoint_every=512)
    run = jaxrl.train(config, tmp_path)
    whole = toys.timeless(run), toys.saved_arrays(run)
    (tmp_path / "checkpoints/1024/commit.json").unlink()
    jaxrl.train(config, tmp_path)
    assert (toys.timeless(run), toys.saved_arrays(run)) == whole


def test_minatar_trains_and_is_filmed(tmp_path):
    pytest.importorskip("gymnax")
    config = toy_envs.config("dqn", "Breakout-MinAtar", {"torso": "conv"}, eval_episodes=2)
    run = jaxrl.train(config, tmp_path / "run")
    assert run.metrics[-1]["train/episodes"] > 10
    run.evaluate(video=tmp_path / "film.gif")
    assert (tmp_path / "film.gif").read_bytes().startswith(b"GIF")
    with pytest.raises(UserError, match="Did you mean 'Breakout-MinAtar'"):
        envs.gymnax("Breakuot-MinAtar")


@pytest.mark.parametrize(
    ("package", "make"),
    [
        ("gymnax", lambda: envs.gymnax("Pendulum-v1", options={"max_steps_in_episode": 3})),
        ("mujoco_playground", lambda: envs.playground("CartpoleBalance", max_steps=3)),
    ],
)
def test_a_time_limit_truncates_keeps_the_last_observation_and_starts_afresh(package, make):
    pytest.importorskip(package)
    env = make()
    vector, action = DeviceVector(env, 2), np.zeros((2, env.action_space.size), np.float32)
    start = position = jax.jit(vector.reset)(KEY, 0)
    step = jax.jit(vector.step)
    for index in range(3):
        before, (position, result) = position, step(jax.random.key(index + 1), 0, position, action)
        assert result.truncated.tolist() == [index == 2] * 2
        assert not result.terminated.any()
    onward = jax.jit(jax.vmap(env.step, (None, 0, 0, None)))(
        KEY, before.state[0], action, env.params
    )
    np.testing.assert_allclose(result.next_observation, onward.observation, atol=1e-5)
    for other in (start.observation, result.next_observation):
        assert not np.allclose(position.observation, other)
