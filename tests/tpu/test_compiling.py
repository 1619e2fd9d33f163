import json
import math

import jax
import jax.numpy as jnp
import pytest

from jaxrl import kernels
from jaxrl.run import meshes, slices, tpu_compiler

CHIPS = ["v5e-4", "v5p-8", "v6e-4"]
SMALL = (
    "--config.eval_problems=0",
    "--config.model=from_scratch",
    "--config.model.width=512",
    "--config.max_new_tokens=512",
)


def compiled(fn, name, shape, *inputs):
    """`inputs` are (shape, type, axes)."""
    mesh = meshes.arrange(shape, tpu_compiler.devices(slices.parse(name))[: shape.size])
    arrays = [
        jax.ShapeDtypeStruct(size, dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))
        for size, dtype, axes in inputs
    ]
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return jax.jit(fn).lower(*arrays).compile()


def gradients(name, shape, tokens, width, vocab, dtype=jnp.bfloat16):
    def loss(hidden, head, targets):
        return sum(kernels.token_stats(hidden, head, targets, temperature=0.7)).sum()

    inputs = ((tokens, width), dtype, ["data"]), ((vocab, width), dtype, ["model"])
    return compiled(jax.grad(loss, (0, 1)), name, shape, *inputs, ((tokens,), "int32", ["data"]))


def planned(cli, *words):
    status, out, error = cli("plan", *words, "--json")
    assert status == 0, error
    return json.loads(out)


def check_pod(cli, name, on):
    plan = planned(cli, f"language/{name}", "--on", on)
    assert plan["fits"] and plan["chips"] == 256
    # Adam's two float32 moments of every weight, spread evenly.
    weights = {"pod_8b": 8.19e9, "pod_70b": 70.55e9}[name]
    optimiser = plan["programs"]["update"]["memory"]["optimiser"]
    assert optimiser == pytest.approx(8 * weights / 256, rel=0.02)
    # Neither the way to the sampler's mesh nor decoding may gather a whole array.
    for memory in (plan["programs"][name]["memory"] for name in ("arrive", "sample")):
        assert memory["activations"] < 0.5 * memory["weights"]


def test_the_70b_config_fits_its_slice(cli):
    check_pod(cli, "pod_70b", "v5p-512")


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("sizes", [(18432, 8192, 128256), (202, 576, 50258, jnp.float32)])
def test_token_stats_compiles_and_never_gathers_the_vocabulary(name, sizes):
    text = gradients(name, meshes.Shape(2, 1, 2), *sizes).as_text()
    assert "token_stats_backward" in text and "all-gather" not in text


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize("vocab", [17, 151936])
def test_sample_compiles_without_a_sort(name, vocab):
    def draw(logits):
        return kernels.sample(jax.random.key(0), logits, temperature=0.7, top_k=10, top_p=0.9)

    text = compiled(draw, name, meshes.Shape(4, 1, 1), ((64, vocab), "float32", ["data"])).as_text()
    assert "tpu_custom_call" in text and " sort(" not in text


def test_the_loss_needs_little_beyond_its_inputs_and_gradients():
    memory = gradients("v5e-4", meshes.Shape(1, 1, 1), 8192, 2048, 151936).memory_analysis()
    assert memory.peak_memory_in_bytes <= 1.05 * 2 * 2 * 2048 * (8192 + 151936)


def test_the_8b_config_fits_its_slice(cli):
    check_pod(cli, "pod_8b", "v6e-256")


def test_the_asynchronous_config_fits_with_half_of_each_host_for_the_sampler(cli):
    plan = planned(cli, "language/asynchronous:pod", "--on", "v6e-256")
    update, sample = (plan["programs"][name] for name in ("update", "sample"))
    assert plan["fits"] and "optimiser" not in sample["memory"]
    assert [math.prod(one["mesh"].values()) for one in (update, sample)] == [128, 128]


def test_whole_steps_compile_for_v5e_too(cli):
    plan = planned(cli, "language/grpo", "--on", "v5e-4", *SMALL, "--config.mesh.model=2")
    assert plan["fits"] and plan["chips"] == 4
    assert plan["programs"]["update"]["collectives"]["all-gather"]


@pytest.mark.parametrize(
    ("name", "on"), [*zip(["ppo", "sac", "dqn"], CHIPS, strict=True), ("dreamer:size1m", "v5e-4")]
)
def test_control_compiles(cli, name, on):
    plan = planned(cli, f"control/{name}", "--on", on, "--config.mesh.data=2", "--config.seeds=2")
    assert plan["fits"] and plan["programs"]["advance"]["mesh"] == {"seed": 2, "data": 2}


def test_a_run_that_does_not_fit_is_told_what_to_change(cli):
    status, out, _ = cli(
        "plan",
        "language/grpo",
        "--on",
        "v5e-1",
        *SMALL,
        "--config.prompts=8192",
        "--config.micro_batch=none",
        "--config.max_prompt_tokens=8",
    )
    assert status == 0 and "does not fit v5e-1" in out and "lower config.micro_batch" in out
