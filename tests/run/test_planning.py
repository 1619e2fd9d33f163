"""What needs no TPU compiler. The rest is in tests/tpu."""

import importlib.util
import os
import re

import huggingface_hub
import jax
import pytest
import toys
from jax.sharding import AbstractDevice, AbstractMesh

import jaxrl
from jaxrl import UserError
from jaxrl.run import planning, slices


@pytest.mark.parametrize(
    ("name", "chips", "topology"),
    [("v6e-256", 256, "16x16"), ("v5litepod-16", 16, "4x4"), ("v5p-128", 64, "4x4x4")],
)
def test_slices_count_chips_or_cores(name, chips, topology):
    assert (slices.parse(name).chips, slices.parse(name).topology) == (chips, topology)


@pytest.mark.parametrize(("name", "advice"), [("v6e-100", "v6e-128, v6e-64"), ("h100", "v5p")])
def test_an_impossible_slice_is_refused_with_real_ones(name, advice):
    with pytest.raises(UserError, match=advice):
        slices.parse(name)


def test_without_the_compiler_plan_says_how_to_install_it(cli, monkeypatch):
    if importlib.util.find_spec("libtpu"):
        pytest.skip("libtpu is installed")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    status, _, error = cli("plan", "language/pod_8b", "--on", "v6e-256")
    assert status == 2 and "jaxrl[tpu]" in error


@pytest.mark.parametrize(
    ("kind", "cores", "apart"),
    [("TPU v5 lite", 1, False), ("TPU v5", 2, False), ("TPU v6 lite", 1, True)],
)
def test_a_pod_step_lowers_to_the_kernels_with_no_network(kind, cores, apart, monkeypatch):
    def on_tpus(mesh):
        chip = AbstractDevice(kind, cores, "tpu")
        return AbstractMesh(mesh.axis_sizes, mesh.axis_names, mesh.axis_types, abstract_device=chip)

    monkeypatch.setattr(jax.sharding.Mesh, "abstract_mesh", property(on_tpus))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    config = jaxrl.load_config("language/asynchronous:pod" if apart else "language/pod_8b")
    config.update(dtype="bfloat16", prompts=8)
    if apart:  # half of eight devices
        config.mesh.model, config.sample_mesh.model = 2, 4
    kernels = {}
    for name, program in planning.programs(config, jax.devices()).items():
        with jax.sharding.use_abstract_mesh(program.mesh.abstract_mesh):
            lowered = program.fn.trace(*program.arguments).lower(lowering_platforms=("tpu",))
        kernels[name] = set(re.findall(r'kernel_name = "(splash|\w+)', lowered.as_text()))
    assert kernels == {
        "update": {"token_stats_forward", "token_stats_backward", "splash"},
        "reshard": set(),
        "arrive": set(),
        "prefill": {"splash"},
        "read": set(),
        "sample": {"sample"},
        "evaluate": {"sample"},
    }


def test_an_objective_may_read_any_documented_column_in_a_plan():
    @jaxrl.language.needs("reward", "stopped")
    def mine(batch):
        each = jax.numpy.where(batch.stopped, batch.reward, batch["reward/count_a"])
        return {"x": jaxrl.ops.Term(each[:, None] * batch.logprob, batch.policy_version >= 0)}

    program = planning.programs(toys.config(objective=mine), jax.devices())["update"]
    assert "x" in program.fn.trace(*program.arguments).out_info.metrics


def test_another_name_does_not_inherit_the_pod_configs_architecture(tmp_path):
    config = jaxrl.load_config("language/pod_8b")
    config.model.name = str(tmp_path)
    with pytest.raises(UserError, match="has no config.json"):
        planning.programs(config, jax.devices())
