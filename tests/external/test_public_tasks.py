import functools
import http.server
import json
import os
import threading
from pathlib import Path

import pytest

from jaxrl import UserError, tasks
from jaxrl.tasks import check_answer


@pytest.fixture
def gsm8k():
    folder = Path(os.environ.get("JAXRL_TEST_DATA", "")) / "gsm8k"
    if not folder.is_dir():
        pytest.skip("needs the files of openai/grade-school-math in $JAXRL_TEST_DATA/gsm8k")
    return folder


def test_check_answer_agrees_with_the_flags_of_gsm8ks_authors(gsm8k):
    rows = map(json.loads, (gsm8k / "example_model_solutions.jsonl").open(encoding="utf-8"))
    agreed = [
        check_answer(attempt["solution"], row["ground_truth"]) == attempt["is_correct"]
        for row in rows
        for attempt in row.values()
        if isinstance(attempt, dict)
    ]
    print(f"{sum(agreed)} of {len(agreed)}")
    assert len(agreed) == 4 * 1319
    assert sum(agreed) >= 0.995 * len(agreed)


def test_gsm8ks_own_files_work_as_they_are(gsm8k):
    task = tasks.from_file(str(gsm8k / "train.jsonl.gz"), test_path=str(gsm8k / "test.jsonl"))
    assert (len(task.train), len(task.test)) == (7473, 1319)
    for problem in [*task.train, *task.test]:
        number = int(problem.columns["answer"].rpartition("####")[2].replace(",", ""))
        assert check_answer(f"So it is {number}.", problem.columns["answer"])
        assert not check_answer(f"So it is {number + 1}.", problem.columns["answer"])


def test_gsm8k_through_tfds_from_a_local_server(tmp_path, monkeypatch):
    module = pytest.importorskip("tensorflow_datasets.text.gsm8k.gsm8k")
    for split in module._URLS:
        row = {"question": f"{split}: 1200 + 34?", "answer": "Add them.\n#### 1,234"}
        (tmp_path / split).write_text(json.dumps(row) + "\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = {split: f"http://127.0.0.1:{server.server_port}/{split}" for split in module._URLS}
        monkeypatch.setattr(module, "_URLS", urls)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            task = tasks.gsm8k(data_dir=str(tmp_path / "tfds"))
        finally:
            server.shutdown()
    [train], [test] = task.train, task.test
    assert (train.prompt, test.prompt) == ("train: 1200 + 34?", "test: 1200 + 34?")
    assert check_answer("1234", test.columns["answer"])
    assert tasks.gsm8k(data_dir=str(tmp_path / "tfds")).fingerprint() == task.fingerprint()


def test_reasoning_gym_gives_no_partial_credit():
    pytest.importorskip("reasoning_gym")
    for problem in tasks.reasoning_gym("chain_sum").propose(None, 20, 0)[1]:
        answer = problem.columns["answer"]
        assert problem.verify(f"It is {answer}.")
        assert not problem.verify(f"{answer}1")
    with pytest.raises(UserError, match="Did you mean 'chain_sum'"):
        tasks.reasoning_gym("chain_sun")
