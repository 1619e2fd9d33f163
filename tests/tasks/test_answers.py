import concurrent.futures

import pytest

from jaxrl.tasks import Problem, check_answer, rewards

SAME = [
    ("3 + 4 = 7.", "7"),
    (r"so \boxed{7}, in 2 steps", 7),
    ("#### 1,234\nQuestion 2", "1234"),
    ("<answer> 7 </answer> 8", 7.0),
    ("<think>\\boxed{3}</think> It is 7", "7"),
    ("It costs $1,250.00.", "He pays 1000+250=<<1000+250=1250>>1250.\n#### 1,250"),
    ("**-4**", "-4"),
    ("\N{MINUS SIGN}4", "-4"),
    ("from 10-4", "4"),
    (r"\boxed{\dfrac{1}{2}}", "0.5"),
    (r"\boxed{18 \text{ dollars}}", "18"),
    (r"\boxed{x = 3}", "3"),
    ("0.3333333", "1/3"),
    ("1e-7", "0.0000001"),
    ("0.3", 0.1 + 0.2),
    ("The answer is Paris.", "paris"),
    (r"\boxed{(B)}", "B"),
    (r"\boxed{2\sqrt{2}}", r"\sqrt{8}"),
    (r"\boxed{(x+1)^2}", "x^2+2x+1"),
    (r"\boxed{y = 1 + 2x}", "y=2x+1"),
    ("5", ["4", "5"]),
    ("It is \N{EN DASH}5", "-5"),
    ("2 - 7 = - 5", "-5"),
    ("She walks 5 metres a day.", "5 m"),
    ("She has 18 eggs left.", "18"),
    (r"\boxed{2 + 3 = 5}", "5"),
    (r"\boxed{2 \times 10^{3}}", "2000"),
    ("[1, 2.0,3]", "1, 2, 3"),
    (r"\boxed{2, 1}", r"\{1, 2\}"),
]
DIFFERENT = [
    ("", "0"),
    ("no idea", "7"),
    ("-41", "-4"),
    ("4", "-4"),
    ("17", "7"),
    ("7, or maybe 8", "7"),
    (r"\boxed{7 or 8}", "7"),
    (r"\boxed{8} is not 7", "7"),
    (r"\boxed{7 million}", "7"),
    (r"\boxed{}", "7"),
    ("2^7", "7"),
    (r"7\pi", "7"),
    ("1/7", "7"),
    ("0.33", "1/3"),
    ("0.0000001", "0.0000002"),
    (r"\boxed{10^{-9}}", r"2 \times 10^{-9}"),
    ("100000000000000000001", "100000000000000000000"),
    (r"\boxed{y = 2x + 1}", "y = 3x + 1"),
    (r"\boxed{x + y = 1}", "x - y = 1"),
    (r"\boxed{(1, 2)}", "(2, 1)"),
    ("listen", "silent"),
    ("On 12 April.", "12 March"),
    (r"\boxed{5 m}", "5 km"),
    (r"\boxed{2 y}", "2 x"),
    (r"\boxed{2 i}", "2"),
    ("3, 2, 1", "1, 2, 3"),
    (r"\boxed{1, 1, 2}", "1, 2"),
    ("It is \N{EN DASH}5", "5"),
    ("5 million", "5"),
    ("1 1/2", "1/2"),
    ("10:30", "30"),
    (r"\boxed{2+3}", "5"),
    (r"\boxed{7 \times 2}", "14"),
    ("9" * 5000, "9"),
]


@pytest.mark.parametrize(("completion", "answer"), SAME)
def test_harmless_formatting_is_accepted(completion, answer):
    assert check_answer(completion, answer) is True


@pytest.mark.parametrize(("completion", "answer"), DIFFERENT, ids=lambda text: text[:30])
def test_wrong_answers_are_refused(completion, answer):
    assert check_answer(completion, answer) is False


def test_symbolic_answers_are_checked_in_any_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(check_answer, r"\boxed{x + x}", "2x").result()


def test_built_in_rewards():
    right = {"completion": "7", "task_problem": Problem("", {"answer": "7"})}
    assert rewards.correct(**right, stopped=True) == 1
    assert rewards.correct(**right, stopped=False) == 0
    assert rewards.correct(**right, stopped=False, must_stop=False) == 1
    assert [rewards.format(completion=text) for text in ("7", r"\boxed{8}")] == [0, 1]
    assert [rewards.format(completion=text, regex=r"\d+") for text in ("7", "7!")] == [1, 0]
    assert rewards.length(num_tokens=5, max_new_tokens=20) == -0.25
