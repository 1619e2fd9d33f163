import gzip
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest

from jaxrl import UserError
from jaxrl.tasks import from_file

ROWS = [{"prompt": 'Café, "2+2"?\nSay.', "answer": 4}, {"prompt": "Half; of 5", "answer": 2.5}]
EXPECTED = [(row["prompt"], {"answer": str(row["answer"])}) for row in ROWS]
CSV = 'prompt,answer\n"Café, ""2+2""?\nSay.",4\n"Half; of 5",2.5\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "clean.csv": CSV,
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": CSV.replace("t,a", "t;a").replace('",', '";'),
    "tabs.tsv": CSV.replace("t,a", "t\ta").replace('",', '"\t'),
    "header.CSV": CSV.replace("prompt,answer", "Question , ANSWER,"),
    "title-and-blanks.csv": "My problems,\n\n" + CSV.replace("4\n", "4\n,\n\n") + "\n\n",
    "utf16.csv": CSV.encode("utf-16"),
    "clean.jsonl": JSONL,
    "bom-crlf-blanks.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "floats.jsonl": JSONL.replace(": 4}", ": 4.0}").replace("prompt", "Problem"),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "list.json": json.dumps(ROWS, indent=2),
    "lines.json": JSONL,
    "wrapped.json": json.dumps({"data": ROWS}),
}


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return from_file(str(folder / name), held_out=0, **options).train


def contents(problems):
    return [(problem.prompt, problem.columns) for problem in problems]


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_read_as_clean_ones(tmp_path, name):
    assert contents(read(tmp_path, name, SAVED[name])) == EXPECTED


def test_parquet_reads_the_same_or_says_what_to_install(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path := tmp_path / "a.parquet")
    assert contents(from_file(str(path), held_out=0).train) == EXPECTED
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r"pip install .*\[parquet\]"):
        from_file(str(path))


def test_float32_answers_are_read_as_they_were_written(tmp_path):
    table = pyarrow.table({"prompt": ["x"], "answer": pyarrow.array([0.1], pyarrow.float32())})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    assert from_file(str(path), held_out=0).train[0].columns == {"answer": "0.1"}


@pytest.mark.parametrize(
    ("cell", "prompt"), [('"Go" means?', '"Go" means?'), ('"Say\n""go"" now"', 'Say\n"go" now')]
)
def test_tsv_is_read_with_or_without_quoting(tmp_path, cell, prompt):
    assert read(tmp_path, "a.tsv", f"prompt\tanswer\n{cell}\t1\n")[0].prompt == prompt


def test_columns_can_be_named_and_the_others_are_kept(tmp_path):
    options = {"prompt_column": "Q", "answer_column": "gold"}
    [problem] = read(tmp_path, "a.csv", "q,Gold,Test Cases\nx,007,3\n", **options)
    assert problem.prompt == "x"
    assert problem.columns == {"answer": "007", "gold": "007", "test_cases": "3"}


def test_chat_messages_are_a_prompt_and_a_closing_reply_is_its_demonstration(tmp_path):
    asked = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    row = {"messages": [*asked, {"role": "assistant", "content": "a"}]}
    [problem] = read(tmp_path, "a.jsonl", json.dumps(row))
    assert (problem.prompt, problem.demonstration) == (asked, "a")


def test_ambiguous_files_read_once_they_are_told_how(tmp_path):
    content = "prompt;answer\né;1.234,5\n".encode("cp1252")
    problems = read(tmp_path, "a.csv", content, encoding="cp1252", decimal_mark=",")
    assert contents(problems) == [("é", {"answer": "1234.5"})]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '\n{"prompt": "x"', "line 4: this is not valid JSON"),
        ("a.jsonl", JSONL + '{"prompt": "x"}', "line 3: this row has no answer"),
        ("a.jsonl", JSONL + '{"prompt": " ", "answer": 1}', "line 3: the prompt is empty"),
        ("a.jsonl", '{"text": "x"}', "line 1: no column is called prompt"),
        ("a.jsonl", '{"prompt": [{"role": "user"}]}', "line 1: a prompt is text"),
        ("a.jsonl", '{"prompt": "x", "prompt": "y"}', "line 1: the key 'prompt' stands twice"),
        ("a.json", json.dumps(ROWS)[:-1], "line 1: the list is never closed"),
        ("a.jsonl", "\n", "has no problems"),
        ("a.csv", CSV + "one, two,3\n", "line 5: this row has more cells"),
        ("a.csv", CSV + '"open,3\n', "line 5: a quote is not closed"),
        ("a.csv", CSV + "x,#DIV/0!\n", "line 5: the answer is the spreadsheet error"),
        ("a.csv", CSV.encode("cp1252"), "line 2: this is not utf-8"),
        ("a.csv", "prompt;answer\nx;2,5\n", "line 2: the answer 2,5 depends"),
        ("a.csv", "prompt,answer,Answer\nx,1,2\n", "line 1: the column 'answer' stands twice"),
        ("a.csv", b"PK\x03\x04", "is a workbook"),
        ("a.parquet", "text", "as Parquet"),
    ],
)
def test_a_faulty_file_is_named_with_its_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name},? {message}"):
        read(tmp_path, name, content)


def test_prompts_of_the_test_file_are_not_trained_on(tmp_path):
    (tmp_path / "train.csv").write_text("prompt\na\nb\n")
    (tmp_path / "test.csv").write_text("prompt\nb\nc\n")
    task = from_file(str(tmp_path / "train.csv"), test_path=str(tmp_path / "test.csv"))
    assert [[p.prompt for p in split] for split in (task.train, task.test)] == [["a"], ["b", "c"]]
