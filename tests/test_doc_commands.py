"""The commands that the docs show, each page's in order, at smoke scale."""

import json
import re
import shlex
from pathlib import Path

import pytest

import jaxrl
from jaxrl import configs
from jaxrl.cli import main
from jaxrl.tasks import maps

ROOT = Path(__file__).parents[1]
# These need a download, an extra, a cluster or the user's own model. They are only checked.
ELSEWHERE = re.compile(r"HuggingFace|gsm8k|pretrained|-v4|--search|--via gke|^jaxrl plan|scorer")


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    lines = "".join(blocks).replace("\\\n", "").replace("AGENT", "dqn").replace("ENV", "gridworld")
    return [line for line in lines.splitlines() if line.startswith("jaxrl ")]


PAGES = ["README.md", *sorted(f"docs/{file.name}" for file in ROOT.glob("docs/*.md"))]
PAGES = pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])


def parsed(line):
    words = shlex.split(line.partition(" # ")[0])[1:]
    return words, main._parse(*main._split(words))


@PAGES
def test_every_command_parses(page):
    for line in commands(page):
        named = getattr(parsed(line)[1], "config", [])
        for name in [named] if isinstance(named, str) else named:
            assert name.partition(":")[0] in configs.bundled()


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = maps.words(3, 4)[-12:]
    rows = [{"prompt": f"to {a} from {b}", "answer": a} for a in cells for b in cells]
    pairs = [{"prompt": row["prompt"], "chosen": cells[0], "rejected": cells[1]} for row in rows]
    for name, own in {"test.jsonl": rows, "pairs.jsonl": pairs}.items():
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in own))
    Path("problems.csv").write_text(
        "prompt,answer\n" + "".join(f'"{r["prompt"]}",a\n' for r in rows)
    )
    Path("my.py").write_text(
        re.search(r"# my.py\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    )


@pytest.mark.slow
@PAGES
def test_the_commands_run(page, cli, users_files):
    for line in commands(page):
        words, args = parsed(line)
        if ELSEWHERE.search(line):
            if words[0] == "train" and "scorer" not in line:
                assert cli("show", args.config, *(w for w in words if "--config." in w))[0] == 0
            continue
        if words[0] in ("eval", "collect") and not Path(args.run).exists():  # an earlier page's
            name = {"runs/grpo": "language/grpo", "runs/ppo": "control/ppo"}[args.run]
            jaxrl.train(jaxrl.load_config(f"{name}:smoke"), args.run)
        if words[0] == "train":
            words += ["--workdir", args.workdir or main._default_workdir(args)]
        if words[0] in ("train", "sweep", "launch", "reproduce"):
            words[1] = words[1].partition(":")[0] + ":smoke"
        status, _, errors = cli(*words)
        assert status == 0, f"{line}\n{errors}"
