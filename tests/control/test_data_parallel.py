import chex
import jax
import optax
import pytest

import jaxrl
from jaxrl import UserError, part
from jaxrl.control import demonstrations
from jaxrl.control.experiment import ControlExperiment
from jaxrl.run import planning
from jaxrl.run.config import check
from jaxrl.run.experiment import keys


@pytest.fixture(autouse=True)
def two_devices(monkeypatch):
    monkeypatch.setattr(ControlExperiment, "devices", jax.devices())  # all eight, here


def config_of(name, **changes):
    config = jaxrl.load_config(f"control/{name}:smoke")
    config.agent.optimizer = part(optax.sgd, learning_rate=0.1)  # whose step shows the gradient
    if "model" in config.agent:
        config.agent.model.optimizer = config.agent.optimizer
    config.update(changes)
    return config


@pytest.mark.parametrize(
    ("name", "data", "changes"),
    [
        ("ppo", 8, {}),
        pytest.param("ppo", 4, {"seeds": 2}, marks=pytest.mark.slow),
        pytest.param("dqn", 2, {"warmup": 0, "updates": 2}, marks=pytest.mark.slow),
        pytest.param("dreamer", 4, {"warmup": 0, "rollout_length": 8}, marks=pytest.mark.slow),
        pytest.param("iql", 4, {"dataset": part(demonstrations.played)}, marks=pytest.mark.slow),
    ],
)
def test_a_step_gives_one_devices_losses_and_gradients(name, data, changes):
    def step(data):
        made = check(config_of(name, mesh={"data": data}, **changes)).experiment()
        state, metrics = made.step(made.init(keys(0, made.seeds).init))
        metrics = {k: v for k, v in metrics.items() if k.startswith("train/")}
        return jax.device_get(state.arrays["agent"]), metrics

    chex.assert_trees_all_close(step(data), step(1), atol=2e-5, rtol=1e-4)


def test_each_device_takes_its_share_of_a_minibatch():
    config = config_of("ppo", mesh={"data": 8}, rollout_length=56, agent={"minibatches": 1})
    text = planning.lower(planning.programs(config, jax.devices())["advance"]).compile().as_text()
    assert "f32[56,64]" in text and "all-reduce" in text


@pytest.mark.slow
def test_a_checkpoint_moves_between_meshes(tmp_path):
    whole = jaxrl.train(config_of("ppo", steps=256), tmp_path / "whole")
    for steps, data in ((128, 4), (256, 1)):
        moved = jaxrl.train(config_of("ppo", steps=steps, mesh={"data": data}), tmp_path / "moved")
    assert moved.metrics[-1]["eval/return"] == whole.metrics[-1]["eval/return"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mesh": {"data": 3}}, "(?s)does not divide the batch of 8.*--config.mesh.data=8"),
        ({"mesh": {"model": 2}}, "control splits only its data"),
        ({"mesh": {"data": 2}, "env": "gymnasium:CartPole-v1"}, "on the host"),
    ],
)
def test_a_mesh_that_cannot_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        check(config_of("ppo", **changes)).experiment().programs()
