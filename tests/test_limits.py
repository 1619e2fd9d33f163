"""Input past a limit is refused before it is allocated, by the name of its setting."""

import gzip
import json

import pytest
import toy_envs
import toys

import jaxrl
from jaxrl import UserError, part
from jaxrl.run import memory


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "of_host", lambda: 2**28)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"replay": {"capacity": 10**9}}, r"Replay would need 17\.7 GiB.*config.replay.capacity"),
        ({"num_envs": 10**12}, "A rollout would need.*config.num_envs"),
        ({"batch_size": 10**8}, "A step would need.*config.batch_size"),
        ({"eval_episodes": 10**8}, "An evaluation would need.*config.eval_episodes"),
    ],
)
def test_control_that_cannot_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.train(toy_envs.config("dqn", toy_envs.counter, **changes), tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompts": 10**9}, "4,000,000,000 sequences would need.*config.prompts"),
        ({"max_new_tokens": 10**9}, "config.max_new_tokens"),
        ({"max_new_tokens": 5 * 10**5}, "Sampling's cache would need.*config.sample_batch"),
        (
            {"model": part(jaxrl.models.from_scratch, width=2**15, layers=80)},
            "The weights and the optimiser would need.*config.lora",
        ),
    ],
)
def test_language_that_cannot_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.train(toys.config(**changes), tmp_path)


def test_a_device_that_runs_out_anyway_says_what_to_lower():
    with (
        pytest.raises(UserError, match="Out of memory.*To fit, lower it"),
        memory.explained("lower it"),
    ):
        raise RuntimeError("RESOURCE_EXHAUSTED: Attempting to allocate 9G")


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (2000, "line 501: the prompt has 2000 tokens, past config.max_prompt_tokens=1024"),
        (10**6, "line 501: the prompt has 2,000,000 characters, far past config.max_prompt_tokens"),
        (10**7, "line 501: this row has 20,000,001 characters, past the task's max_row_chars"),
    ],
)
def test_one_long_row_among_many_is_found_before_training(tmp_path, size, message):
    rows = [{"prompt": "a " * (size if n == 500 else 1 + n % 9), "answer": "b"} for n in range(999)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(UserError, match=message):
        jaxrl.train(toys.config(task=str(file)), tmp_path / "run")
    assert not jaxrl.open_run(tmp_path / "run").metrics


def test_a_file_that_unpacks_past_memory_is_refused(tmp_path):
    (file := tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(bytes(2**24), 1) * 1000)
    with pytest.raises(UserError, match="Reading .*rows.jsonl.gz would need"):
        jaxrl.tasks.from_file(str(file))
