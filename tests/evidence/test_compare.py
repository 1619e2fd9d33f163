"""Tables and folders of runs, through `jaxrl compare` and `jaxrl report`."""

import html.parser
import json

import numpy as np
import pytest

from jaxrl import analysis
from jaxrl.run import files

HOSTILE = "</pre><script>alert(1)</script><img src=x onerror=alert(2)> $x^$"
OURS, THEIRS = [5.5, 6.5, 7.5], [1.5, 2.5, 3.5]
LONG = [(m, s, x) for m, own in (("A", OURS), ("B", THEIRS)) for s, x in enumerate(own)]


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status, out, err = cli("compare", *words, "--json")
        return err if status == 2 else json.loads(out)

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("long.csv", "method,task,seed,score\n" + "".join(f"{m},t,{s},{x}\n" for m, s, x in LONG)),
        ("long.tsv", "Score\t Method\r\n" + "".join(f"{x}\t{m}\r\n" for m, _, x in LONG)),
        (
            "l.jsonl",
            "\n".join(json.dumps({"method": m, "seed": s, "score": x}) for m, s, x in LONG),
        ),
        ("wide.csv", "A,B\n5.5,1.5\n6.5,2.5\n7.5,3.5"),
        ("ragged.csv", "\ufeffResults\nseed,A,B\n0,5.5,\n1,6.5,1.5\n2,7.5,2.5\n3,,3.5\n,,\n"),
        ("pandas.csv", ",A,B\n0,5.5,1.5\n1,6.5,2.5\n2,7.5,3.5\n"),
        ("trials.csv", "Results, 3 May\ntrial,A,B\n0,5.5,1.5\n1,6.5,2.5\n2,7.5,3.5\n"),
        ("german.csv", "A;B\n5,5;1,5\n6,5;2,5\n7,5;3,5\n"),
    ],
)
def test_every_kind_of_table_gives_the_same_answer(compare, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    found = compare(name)
    assert found["verdict"] == "A is better than B, by 4 [1.73, 6.27] in score."
    assert [own["mean"]["estimate"] for own in found["methods"].values()] == [6.5, 2.5]
    assert compare(name, "--lower-is-better")["verdict"].startswith("B is better than A, by 4 ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,B\n1,2\n3,n/a\n", "line 3: the score of B is 'n/a'"),
        ("A,B\n1,nan\n", "line 2: the score of B is 'nan'"),
        ("method,seed,score\nA,0,1\nA,0,2\n", "line 3: A has a score for this run already"),
        ("method,task,score\nA,s,1\nA,t,1\nB,s,1\n", "B has no score on t"),
        ("method,points\nA,1\n", "--metric"),
        ("method,score\n,1\n", "the method is empty"),
        ("1.5,2.5\n3.5,4.5\n", "no header"),
        ("A,B\n", "no scores"),
        ("", "is empty"),
        ("10\n11\n12\n", "no header"),
        ("method,run,step,score\nA,0,1,1\nA,0,2,2\n", "line 3: A has scores at several steps"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(compare, tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    assert message in compare("t.csv")


def test_tables_are_pooled_only_if_they_name_the_same_method(compare, tmp_path):
    for folder in "xy":
        files.write_bytes(tmp_path / folder / "bare.csv", b"score\n1\n2\n")
        files.write_bytes(tmp_path / folder / "named.csv", b"method,run,score\nppo,0,1\nppo,1,2\n")
    assert list(compare("x/bare.csv", "y/bare.csv")["methods"]) == ["x/bare", "y/bare"]
    assert compare("x/named.csv", "y/named.csv")["methods"]["ppo"]["runs"] == {"": 4}
    assert list(compare("a=x/named.csv", "b=y/named.csv")["methods"]) == ["a/ppo", "b/ppo"]
    assert "has no column loss" in compare("x/named.csv", "--metric=loss")


def test_numbers_keep_the_digits_that_their_interval_needs():
    assert "100.15 [100.1, 100.2]" in str(analysis.compare({"a": [100.1, 100.2]}))


def test_it_says_when_there_are_too_few_seeds_or_the_lead_may_be_chance():
    assert "Too few seeds" in analysis.compare({"a": [9, 9.1], "b": [0, 0.1, 0]}).verdict
    lone = analysis.compare({"a": [9], "b": [0]}).as_dict()
    assert lone["methods"]["a"]["iqm"] == {"estimate": 9, "low": None, "high": None}
    assert "may be chance" in analysis.compare({"a": [1, 2, 3], "b": [2, 3, 4]}).verdict


def test_many_arms_share_one_error_rate_unless_a_baseline_narrows_them():
    arms = {"a": [3, 4, 5], "b": [0, 1, 2], "c": [0, 1, 2], "d": [0, 1, 2]}
    assert analysis.verdict(arms["a"], arms["b"]).outcome == "supported"
    assert "not told apart from b, c, d" in analysis.compare(arms).verdict
    assert len(analysis.compare(arms, baseline="b").as_dict()["pairs"]) == 3


def test_ranges_put_tasks_on_one_scale():
    scores = {"a": np.array([[0.5, 500]] * 3), "b": np.array([[0.9, 400]] * 3)}
    assert "a is better" in analysis.compare(scores).verdict and "--range" in str(
        analysis.compare(scores)
    )
    assert "b is better" in analysis.compare(scores, ranges={"0": (0, 1), "1": (0, 1000)}).verdict


def write_run(folder, seed, score, *, finished=True, **config):
    about = {"format_version": 1, "packages": {"jaxrl": "0"}, "commit": None}
    files.write_json(folder / "manifest.json", about)
    files.write_json(folder / "config.json", {"seed": seed, "steps": 2, "eval_samples": 2} | config)
    first = {"step": 0, "eval/success": 0.1, "eval/base_success": 0.25, "time/eval": 1}
    lines = [first, {"step": 2, "eval/success": score, "time/eval": 1}][: 1 + finished]
    sample = {"split": "eval", "prompt": HOSTILE, "completion": HOSTILE, "stopped": True}
    for name, own in {"metrics": lines, "samples": [{"step": 2} | sample]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in own))
    (folder / "evaluations").mkdir()
    for step in (0, 2):
        np.savez(folder / f"evaluations/{step}.npz", success=np.eye(2, dtype=bool))


def test_loose_runs_are_grouped_by_config_and_unfinished_ones_are_named(compare, tmp_path):
    for n in range(7):
        write_run(
            tmp_path / f"run{n}", n // 2, n % 2 + n / 100, rate=n % 2, micro_batch=n, finished=n < 6
        )
    found = compare(*(f"run{n}" for n in range(7)))
    assert [own["runs"] for own in found["methods"].values()] == [{"": 3}, {"": 3}]
    assert "unfinished or failed runs (seeds 3)" in found["notes"][0] and found["base"] == 0.25
    write_run(tmp_path / "twin", 0, 0.5, rate=0)
    assert "same config and seed" in compare("run0", "twin")
    assert list(compare("old=run0", "new=twin")["methods"]) == ["old", "new"]
    assert "Did you mean 'eval/success'" in compare("run0", "--metric=eval/sucess")


@pytest.mark.parametrize("name", ["rate={},env=e{}", "agent{}-on-{}"])
def test_a_grid_over_environments_is_a_suite_of_tasks(compare, tmp_path, name):
    def task(env):
        return {"env": {"part": f"jaxrl.envs.e{env}"}, "dataset": f"e{env}.npz"}

    for rate, env, seed in np.ndindex(2, 2, 3):
        place = tmp_path / f"s/{name.format(rate, env)}/seed_{seed}"
        write_run(place, seed, rate + seed / 10, rate=rate, **task(env))
    found = compare("s")
    assert found["methods"]["rate=1"]["runs"] == {"e0": 3, "e1": 3}
    assert found["verdict"].startswith("rate=1 is better than rate=0, by 1 ")


def test_a_report_is_one_page_in_which_model_text_stays_text(cli, tmp_path):
    for arm, seed in np.ndindex(2, 3):
        write_run(tmp_path / f"s/{arm}/seed_{seed}", seed, arm / 2 + seed / 10, note=HOSTILE * arm)
    assert cli("report", f"$a^$<b>={tmp_path}/s", "--out", tmp_path / "r.html")[0] == 0
    tags, texts = [], []

    class Reader(html.parser.HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    Reader().feed((tmp_path / "r.html").read_text())
    assert not [tag for tag, own in tags if tag in ("script", "link") or "onerror" in own]
    pictures = {own["alt"]: own["src"][:15] for tag, own in tags if tag == "img"}
    assert set(pictures.values()) == {"data:image/png;"} and "pass@k" in pictures
    assert texts.count(HOSTILE) == 5  # two prompts, two completions and a config's value
    assert sum(text.startswith("jaxrl train ") for text in texts) == 6


@pytest.mark.parametrize(("metric", "best"), [("forecast_error", "low"), ("entropy", "high")])
def test_less_of_an_error_is_better(compare, tmp_path, metric, best):
    rows = [f"{name},{n + seed / 9}" for name, n in (("low", 1), ("high", 5)) for seed in range(3)]
    (tmp_path / "a.csv").write_text("\n".join([f"method,{metric}", *rows]))
    found = compare("a.csv", "--metric", metric)
    assert found["verdict"].startswith(f"{best} is better")
    assert found["pairs"][0]["outcome"] in ("supported", "contradicted")
