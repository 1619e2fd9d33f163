import chex
import jax
import pytest
import toys

import jaxrl
from jaxrl import configs
from jaxrl.run import planning

NAMES = list(configs.bundled())


def traced(config):
    programs = planning.programs(config, jax.devices())
    return programs, {k: one.fn.trace(*one.arguments).out_info for k, one in programs.items()}


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("control/")])
def test_every_control_config_traces_at_its_own_sizes(name):
    programs, outputs = traced(jaxrl.load_config(name))
    chex.assert_trees_all_equal_shapes_and_dtypes(
        outputs["advance"][0], programs["advance"].arguments[0]
    )
    assert outputs["evaluate"]["return"].shape == (1,)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("language/")])
def test_every_language_config_traces_at_its_own_sizes(name):
    config = jaxrl.load_config(name)
    if "part" in config.model and not config.model.config:  # stands in for the download
        config.model = jaxrl.part(jaxrl.models.from_scratch)
    programs, outputs = traced(config)
    state = programs["update"].arguments[1]
    if config.experiment is not jaxrl.language.RewardModelling:  # which never samples
        assert outputs["evaluate"][0].keys.shape[-2] == config.max_new_tokens
    types = [
        jax.tree.map(lambda x: (x.shape, x.dtype), s) for s in (outputs["update"].trainable, state)
    ]
    assert types[0] == types[1]


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("language/dapo", "control/sac")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in NAMES
    ],
)
def test_every_config_runs_and_resumes(name, tmp_path):
    config = jaxrl.load_config(f"{name}:smoke")
    config.update({"seeds": 1} if "seeds" in config else {})
    stride = config.get("num_envs", 1) * config.get("rollout_length", 1)
    config.steps = config.steps or 2 * stride  # some train nothing, but can run
    config.update(checkpoint_every=config.steps // 2, keep_checkpoints=2)
    run = jaxrl.train(config, tmp_path)
    lines, arrays = toys.timeless(run), toys.saved_arrays(run)
    signs = ("grad_norm", "q", "kl", "policy_loss", "model_error", "td_error", "probe_loss")
    signs = ["return"] if name == "papers/composed_controllers" else signs  # it has no weights
    assert any(line.get(f"train/{sign}") for line in lines for sign in signs)
    (tmp_path / "checkpoints" / str(config.steps) / "commit.json").unlink()
    jaxrl.train(config, tmp_path)
    assert (toys.timeless(run), toys.saved_arrays(run)) == (lines, arrays)
