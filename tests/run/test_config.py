import json
import sys

import pytest

import jaxrl
from jaxrl import configs, part
from jaxrl.language import objectives
from jaxrl.run import saved_config
from jaxrl.run.config import check


@pytest.fixture
def show(cli):
    def run(*flags, name="language/grpo"):
        status, out, err = cli("show", name, *(f"--config.{flag}" for flag in flags))
        assert status == 0, err
        return json.loads(out)

    return run


def test_a_part_is_swapped_by_name_in_any_order_of_flags(show):
    assert show("objective.cap=3", "objective=cispo")["objective"] == {
        "part": "jaxrl.language.objectives.cispo",
        "cap": 3.0,
        "aggregation": {"part": "jaxrl.ops.aggregations.token_mean"},
    }


def test_flags_are_read_by_the_type_of_their_option(show):
    config = show(
        "steps=1e3", "remat=true", "micro_batch=None", "task.template=1e3{}", "penalty=none"
    )
    assert [config[k] for k in ("steps", "remat", "micro_batch", "penalty")] == [
        1000,
        True,
        None,
        [],
    ]
    assert config["task"]["template"] == "1e3{}"


def test_lists_take_commas_and_their_items_go_by_name(show):
    config = show("reward=correct,format", "reward_weights=1,0.5", "reward.format.regex=[0-9]+")
    assert config["reward"][1] == {"part": "jaxrl.tasks.rewards.format", "regex": "[0-9]+"}
    assert config["reward_weights"] == [1, 0.5]
    mixed = show("task=arithmetic,routes", "task.weights=2,1", "task.tasks.routes.rows=9")["task"]
    assert (mixed["weights"], mixed["tasks"][1]["rows"]) == ([2, 1], 9)


def test_horizons_and_budgets_follow_the_config(show):
    rate = ("optimizer.learning_rate=cosine", "optimizer.learning_rate.peak=1e-5")
    config = show("steps=77", "max_new_tokens=33", *rate, name="language/dr_grpo")
    assert config["optimizer"]["learning_rate"]["horizon"] == 77
    assert config["objective"]["aggregation"]["budget"] == 33


def test_a_stage_has_its_own_settings(show):
    config = show("model.steps=7", "model.model.width=32", name="language/tiny")
    assert (config["steps"], config["model"]["steps"]) == (400, 7)
    assert config["model"]["model"]["width"] == 32


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("language/grop", "Did you mean 'language/grpo'"),
        ("language/grpo:huge", "no scale 'huge'"),
        ("missing.py", "There is no file"),
        ("language/grpo --config.stpes=3", "Did you mean 'steps'"),
        ("language/grpo --config.steps=many", "config.steps must be a whole number"),
        ("language/grpo --config.steps=-1", "at least 0"),
        ("language/grpo --config.temperature=0", "above 0"),
        ("language/grpo --config.temperature=nan", "must be a number"),
        ("language/grpo --config.dtype=float16", "'bfloat16'"),
        ("language/grpo --config.objective=cispoo", "Did you mean 'cispo'"),
        ("language/grpo --config.objective.cap=2", "(clipped) has no option 'cap'"),
        ("language/grpo --config.optimizer=sgd", "set config.optimizer.learning_rate"),
        ("language/grpo --config.reward=my.py", "name the function too"),
        ("language/grpo --config.remat", "needs a value"),
    ],
)
def test_a_mistake_exits_with_status_2_before_anything_loads(cli, tmp_path, words, message):
    status, out, err = cli("train", "--workdir", tmp_path / "run", *words.split())
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "run").exists()


def test_options_can_be_set_on_default_parts_and_bare_functions():
    config = jaxrl.load_config("language/grpo")
    config.advantage.scale = None
    config.penalty = [objectives.entropy_bonus]
    config.penalty[0].coefficient = 0.5
    options = check(config).experiment.options
    assert options["advantage"][0].options["scale"] is None
    assert options["penalty"][0].options["coefficient"] == 0.5
    assert jaxrl.load_config("language/grpo").advantage.scale == "group"


def test_update_replaces_a_part_whole():
    config = jaxrl.load_config("language/dapo")
    config.update(objective=part(objectives.cispo), shaping=None)
    assert set(check(config).experiment.options["objective"].options) == {"cap", "aggregation"}
    assert jaxrl.load_config("language/dapo").objective.high == 0.28


@pytest.mark.parametrize("name", configs.bundled())
def test_a_saved_config_reads_back_as_itself(name, tmp_path):
    saved = json.loads(json.dumps(saved_config.describe(check(jaxrl.load_config(name)))[0]))
    assert saved_config.describe(check(saved_config.restore(saved, tmp_path)))[0] == saved


def test_a_fault_in_a_users_config_is_given_with_its_line(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text("def get_config():\n    return 1 / 0\n")
    status, _, err = cli("show", tmp_path / "mine.py")
    assert status == 2
    assert "mine.py, line 2: ZeroDivisionError" in err
    task = f"--config.task={tmp_path}/mine.py:get_config"
    status, _, err = cli("train", "language/sft:smoke", task, "--workdir", tmp_path / "run")
    assert status == 2
    assert "mine.py, line 2: return 1 / 0" in err
