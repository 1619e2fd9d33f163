import contextlib

import chex
import jax
import pytest
import toys

import jaxrl
from jaxrl import configs
from jaxrl.run.config import check, map_stages

NAMES = list(configs.bundled())


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("control/")])
def test_every_control_config_traces_at_its_own_sizes(name):
    with contextlib.closing(check(jaxrl.load_config(name)).experiment()) as experiment:
        programs = experiment.programs()
        outputs = {name: fn.trace(*args).out_info for name, (fn, args) in programs.items()}
    chex.assert_trees_all_equal_shapes_and_dtypes(
        outputs["advance"][0], programs["advance"].arguments[0]
    )
    assert outputs["evaluate"]["return"].shape == (1,)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("language/")])
def test_every_language_config_traces_at_its_own_sizes(name):
    config = jaxrl.load_config(name)
    if "part" in config.model:  # stands in for the download
        config.model = jaxrl.part(jaxrl.models.from_scratch)
    made = map_stages(check(config).experiment, lambda stage, _: stage.experiment.options["model"])
    with contextlib.closing(made()) as experiment:
        programs, state = experiment.programs(), experiment.abstract_arrays()["policy"]
    outputs = {name: fn.trace(*arguments).out_info for name, (fn, arguments) in programs.items()}
    assert outputs["sample"].tokens.shape[-1] == config.max_new_tokens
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
    config.update(checkpoint_every=config.steps // 2, keep_checkpoints=2)
    run = jaxrl.train(config, tmp_path)
    lines, arrays = toys.timeless(run), toys.saved_arrays(run)
    assert any(
        line.get(key) for line in lines for key in ("train/grad_norm", "train/q", "train/kl")
    )
    (tmp_path / "checkpoints" / str(config.steps) / "commit.json").unlink()
    jaxrl.train(config, tmp_path)
    assert (toys.timeless(run), toys.saved_arrays(run)) == (lines, arrays)
