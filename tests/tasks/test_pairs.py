import json

import pytest

from jaxrl import UserError, tasks
from jaxrl.tasks import pairs
from jaxrl.tasks.problems import Listed

ASKED = [{"content": "Hi?", "role": "user"}]


def said(text):
    return [{"role": "assistant", "content": text}]


def read(tmp_path, **row):
    (file := tmp_path / "pairs.jsonl").write_text(json.dumps(row))
    return tasks.from_file(str(file), held_out=0).train[0]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": "Hi?", "Chosen": " Yes", "rejected ": 5}, "Hi?"),
        ({"prompt": ASKED, "chosen": said(" Yes"), "rejected": said("5")}, ASKED),
        ({"chosen": ASKED + said(" Yes"), "rejected": json.dumps(ASKED + said("5"))}, ASKED),
        ({"prompt": "Hi?", "chosen": ASKED + said(" Yes"), "rejected": ASKED + said("5")}, ASKED),
    ],
)
def test_every_usual_form_of_a_preference_reads_alike(tmp_path, row, prompt):
    problem = read(tmp_path, **row)
    assert (problem.prompt, pairs.pair_of(problem)) == (prompt, [" Yes", "5"])
    assert problem.demonstration == " Yes"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Hi?", "chosen": "Yes", "rejected": None}, "`rejected` is empty"),
        ({"chosen": ASKED, "rejected": ASKED}, "`chosen` must end with the assistant's"),
        ({"chosen": ASKED + said("a"), "rejected": said("b")}, "differ before their last message"),
        ({"prompt": "Hi?", "chosen": {"a": 1}, "rejected": "b"}, "the column `chosen`"),
        ({"chosen": "a", "rejected": "b"}, "no column is called prompt"),
    ],
)
def test_a_faulty_preference_is_refused_at_its_line(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read(tmp_path, **row)


@pytest.mark.parametrize("task", [tasks.routes(), tasks.arithmetic()])
def test_a_spoilt_copy_is_wrong_and_the_same_every_time(task):
    problems = pairs.spoilt(task).propose(None, 50, 3)[1]
    for problem in problems:
        judge = problem.verify or (
            lambda text, p=problem: tasks.check_answer(text, p.columns["answer"])
        )
        assert list(map(judge, pairs.pair_of(problem))) == [True, False]
    again = pairs.spoilt(task).propose(None, 50, 3)[1]
    assert list(map(pairs.pair_of, problems)) == list(map(pairs.pair_of, again))


def test_making_up_pairs_for_a_file_is_announced(tmp_path, caplog):
    row = {"prompt": "Hi?", "answer": "a b", "chosen_reply": "c", "chosen": "", "rejected": None}
    problem = pairs.spoilt(Listed([read(tmp_path, **row)], [])).propose(None, 1, 0)[1][0]
    assert pairs.pair_of(problem)[0] == "a b" and "'chosen_reply'" in caplog.text
