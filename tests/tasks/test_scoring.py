import concurrent.futures
import contextlib
import os

import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.run.parts import Part
from jaxrl.run.user_code import load_function
from jaxrl.tasks import Problem, rewards
from jaxrl.tasks.scoring import Sample, Scorer
from jaxrl.tasks.workers import Workers

SOURCE = """
import os, re, signal, sys

def moody(*, prompt, completion, **columns):
    if completion == "hang":
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        re.match("(a+)+b", "a" * 99)
    if completion == "die":
        os._exit(3)
    if completion == "exit":
        sys.exit()
    if completion == "raise":
        return {}["missing"]
    if completion == "text":
        return "1"
    return None if completion == "none" else float(completion) * columns["level"]

def process(*, completion):
    return os.getpid() % 65536
"""


@pytest.fixture
def scorer(tmp_path):
    (tmp_path / "my.py").write_text(SOURCE)
    with contextlib.closing(Workers(2, timeout=2.0)) as workers:

        def make(fn, **options):
            fn = load_function(f"{tmp_path / 'my.py'}:{fn}") if isinstance(fn, str) else fn
            return Scorer("mine", Part(fn, options), workers)

        yield make


def samples(*completions, **columns):
    problem = Problem("Why?", {"level": 2} | columns)
    return [Sample(problem, text, True, 1, 8) for text in completions]


def test_each_failure_is_counted_against_its_sample_and_the_others_survive(scorer):
    given = samples("1", "hang", "raise", "none", "nan", "inf", "die", "exit", "text", "0", "3")
    with (
        concurrent.futures.ThreadPoolExecutor() as pool
    ):  # a deadline must not need the main thread
        values, failures = pool.submit(scorer("moody"), given).result()
    np.testing.assert_array_equal(values, [2, *[np.nan] * 8, 0, 6])
    assert failures == {"timeout": 1, "error": 4, "no_value": 3}


def test_workers_that_all_hang_are_replaced(scorer):
    values, _ = scorer("moody")(samples("hang", "hang", "4"))
    np.testing.assert_array_equal(values, [np.nan, np.nan, 8])


def test_a_reward_that_nearly_always_fails_stops_the_run_with_its_error(scorer):
    with pytest.raises(
        UserError, match=r"failed on 19 of 20.*KeyError: 'missing'\n.*my.py, line 13"
    ):
        scorer("moody")(samples("1", *["raise"] * 19))


def test_a_reward_that_only_hangs_is_not_waited_for_on_every_sample(scorer):
    with pytest.raises(UserError, match="its first 4 samples.*reward_timeout"):
        scorer("moody")(samples(*["hang"] * 100))


def test_rewards_run_in_other_processes(scorer):
    assert os.getpid() % 65536 not in scorer("process")(samples("", "", ""))[0]


def test_a_closure_gets_its_options_and_the_columns_that_it_names(scorer):
    offset = 100

    def reward(completion, level, num_tokens, scale=1):
        return offset + scale * level + num_tokens + len(completion)

    assert scorer(reward, scale=10)(samples("abc"))[0].tolist() == [124]


def test_a_formula_that_never_finishes_costs_only_its_own_sample(scorer):
    correct = scorer(rewards.correct)
    values, failures = correct(samples(r"\boxed{9^{9^{9^{9}}}}", "7", "8", answer="7"))
    assert values[1:].tolist() == [1, 0]
    assert np.isnan(values[0]) == bool(failures["timeout"])
    assert values[0] != 1
