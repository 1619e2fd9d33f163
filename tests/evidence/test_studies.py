"""Sweeps, searches and claims, on real worker processes."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import lottery
import numpy as np
import pytest
import toys

import jaxrl
from jaxrl import UserError, configs
from jaxrl.papers import few_runs
from jaxrl.studies import pool, reproduction


def test_failures_spare_the_other_runs_and_the_same_command_resumes(cli, tmp_path):
    words = ["sweep", lottery.__file__, "--grid=fate=raise,die,fine", "--workdir", tmp_path]
    status, out, err = cli(*words, "--seeds=1", "--workers=1")
    assert status == 1 and "fate=raise/seed_0 failed: bad luck" in err
    assert "fate=die/seed_0 failed: Its process ended with status -9" in err and "fate=fine" in out
    before = (tmp_path / "fate=fine/seed_0/metrics.jsonl").read_bytes()
    done = jaxrl.sweep(lottery.__file__, tmp_path, seeds=2, grid={"fate": ["fine"]})
    assert (tmp_path / "fate=fine/seed_0/metrics.jsonl").read_bytes() == before
    assert [run.config["seed"] for run in done.runs["fate=fine"]] == [0, 1] and not done.failures
    # The report's command for repeating a run.
    saved = tmp_path / "fate=fine/seed_1/config.json"
    assert cli("train", saved, "--workdir", tmp_path / "again")[0] == 0
    assert toys.timeless(jaxrl.open_run(tmp_path / "again")) == toys.timeless(
        done.runs["fate=fine"][1]
    )


def test_seeds_are_added_only_to_arms_that_are_undecided(tmp_path):
    extra = 50  # a closure, as in a notebook
    arms = {
        "a": lottery.get_config(),
        "b": lottery.get_config(),
        "c": lottery.get_config(bonus=lambda: extra),
    }
    arms["b"].seed = 100
    done = jaxrl.sweep(arms, tmp_path, seeds=4, until_decided=True, rounds=3, workers=1)
    assert {name: len(runs) for name, runs in done.runs.items()} == {"a": 12, "b": 12, "c": 8}
    verdict = jaxrl.analysis.compare({name: tmp_path / name for name in arms}).verdict
    assert "c is better than a, after 8 runs" in verdict and "a and b are not told apart" in verdict
    with pytest.raises(UserError, match="code of config.bonus has changed"):
        jaxrl.sweep({"c": lottery.get_config(bonus=lambda: -extra)}, tmp_path)
    with pytest.raises(UserError, match="began with"):
        jaxrl.sweep(arms, tmp_path, seeds=4, until_decided=True, rounds=4)


@pytest.mark.slow
def test_a_search_tunes_on_other_seeds_than_it_reports_and_resumes(tmp_path):
    config, options = (
        lottery.get_config(dial=9.0),
        {"search": {"dial": "-10:10"}, "tuning_seeds": 1, "seeds": 3},
    )
    early = jaxrl.tune(config, tmp_path, trials=6, **options)
    found = jaxrl.tune(config, tmp_path, trials=12, **options)
    assert found.trials[:6] == early.trials and 0 < abs(found.config.dial) < 2
    assert not any("tuning" in name for name in jaxrl.analysis.compare(tmp_path).scores)
    assert "tuned is better than default" in str(found)
    tuning, test = (
        {p.name for p in tmp_path.glob(f"{part}/*/seed_*")} for part in ("tuning", "test")
    )
    assert tuning == {"seed_1000000"} and test == {"seed_0", "seed_1", "seed_2"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--grid=wrth=1,2"], "Did you mean 'worth'"),
        (["--grid=worth=1,1"], "repeats"),
        (["--grid=seed=1,2"], "Use --seeds"),
        (["--seeds=0"], "--seeds must be"),
        (["--workers=0"], "at least 1 worker"),
        (["--until-decided"], "two arms"),
        (["--search=dial=0:1:log"], "LOW:HIGH"),
        (["--search=dial=3"], "LOW:HIGH"),
        (["--search=dail=0:1"], "Did you mean 'dial'"),
    ],
)
def test_a_mistake_is_named_before_any_run(cli, tmp_path, words, message):
    status, _, err = cli("sweep", lottery.__file__, "--workdir", tmp_path, *words)
    assert status == 2 and message in err and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_ctrl_c_saves_every_run_under_way(tmp_path):
    words = ["sweep", lottery.__file__, "--config.fate=slow", "--config.steps=9999", "--seeds=3"]
    command = [sys.executable, "-m", "jaxrl", *words, "--workers=2", f"--workdir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while sum(len(f.read_bytes()) > 999 for f in tmp_path.glob("*/metrics.jsonl")) < 2:
                assert process.poll() is None
                time.sleep(0.1)
        finally:
            process.send_signal(signal.SIGINT)
        assert "0 of 3 runs done" in process.communicate(timeout=60)[1]
    assert (
        process.returncode == 130 and len(list(tmp_path.glob("*/checkpoints/*/commit.json"))) == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["language/tiny:smoke", "control/ppo:smoke"])
def test_a_seed_gives_the_same_alone_and_in_a_sweep(tmp_path, name):
    config = jaxrl.load_config(name)
    [inside] = jaxrl.sweep(config, tmp_path / "sweep", seeds=2).runs.values()
    config.seed = 1
    alone = toys.timeless(jaxrl.train(config, tmp_path / "alone"))
    assert toys.timeless(inside[1]) == [pytest.approx(line, rel=1e-4, abs=1e-5) for line in alone]
    assert toys.timeless(inside[0]) != alone
    assert (inside[0].path / "episode.gif").exists() == name.startswith("control")


def test_workers_get_their_own_cores_or_gpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 5}, raising=False)
    monkeypatch.setattr(pool.memory, "of_host", lambda: 2**33)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert [place.cores for place in pool.places(None, 9)] == [[0, 2], [1, 5]]
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(pool, "_gpus", lambda: ["3", "4", "6"])
    assert [place.env["CUDA_VISIBLE_DEVICES"] for place in pool.places(None, 9)] == ["3", "4", "6"]
    assert [place.env["CUDA_VISIBLE_DEVICES"] for place in pool.places(None, 9, 2)] == ["3,4"]


def test_reproduce_gives_a_verdict_and_the_table_behind_it(cli, tmp_path):
    status, out, _ = cli("reproduce", lottery.__file__, "--workdir", tmp_path, "--workers=1")
    assert status == 0 and out.endswith("Verdict: supported.\n") and "in 100% of cases" in out
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["differences"]["rich/er minus plain"]["estimate"] == pytest.approx(9)
    assert "rich/er is better than plain" in jaxrl.analysis.compare(tmp_path / "scores.csv").verdict
    opposite = dataclasses.replace(lottery.get_claim(), higher="plain")
    assert jaxrl.reproduce(opposite, tmp_path).verdict == "contradicted"


def test_a_claim_must_hold_against_every_other_arm():
    claim = dataclasses.replace(lottery.get_claim(), arms=dict.fromkeys("abc"), higher="a")
    base = np.array([0.0, 1, 2])
    for last, verdict in ((0, "supported"), (9, "inconclusive"), (18, "contradicted")):
        assert reproduction.judge(claim, {"a": base + 9, "b": base, "c": base + last})[0] == verdict


def test_small_studies_mislead_only_when_seeds_matter():
    noise = np.random.default_rng(0).normal(size=(4, 600))
    close, far = ({"a": noise[0], "b": noise[1] + gap} for gap in (0.3, 9))
    found = few_runs.wrong_winners(close)
    assert 0.25 < found["by the means"].mean() < 0.45
    assert not few_runs.wrong_winners(far)["by the means"].any()
    assert (
        few_runs.runs_needed(far)["AdaStop"].mean()
        == 5
        < 20
        < few_runs.runs_needed(close)["AdaStop"].mean()
    )
    tuning = "on tuning seeds, less 5%"
    alike = few_runs.tuned_and_tested(dict(enumerate(noise)))
    assert alike[tuning].mean() == pytest.approx(0.95 * 1.03, abs=0.15)  # the best of 4 normals
    assert abs(alike["on test seeds"].mean()) < 0.15
    clear = few_runs.tuned_and_tested(far)
    assert abs(clear[tuning].mean() / 0.95 - clear["on test seeds"].mean()) < 0.2


# These only measure, or their arms differ at every step, so a mechanism's count could not be 0.
NOTHING_TO_FIRE = {"subgoal_probes", "learned_switch", "underspecification"}
NOTHING_TO_FIRE |= {"composed_controllers", "exploitation", "hl_gauss"}


@pytest.mark.parametrize("name", [name for name in configs.bundled() if name.startswith("papers/")])
def test_every_papers_claim_loads(name):
    claim = configs.load_claim(name)
    dreams = any(
        arm.get("agent", {}).get("part") is jaxrl.control.agents.dreamer
        for arm in claim.arms.values()
    )
    assert claim.seeds >= (3 if dreams else 5) and "arXiv" in claim.paper
    assert bool(claim.mechanism) != (name.removeprefix("papers/") in NOTHING_TO_FIRE)
