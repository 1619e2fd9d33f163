import ast
import json
import runpy
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

import jaxrl
from jaxrl import configs
from jaxrl.studies import reproduction

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(file.name for file in FOLDER.glob("*.ipynb"))
PAPERS = [name.partition("/")[2] for name in configs.bundled() if name.startswith("papers/")]


def test_the_list_of_papers_is_up_to_date():
    index = runpy.run_path(str(FOLDER / "index.py"))
    assert index["page"]() == index["PAGE"].read_text()


@pytest.mark.parametrize("name", PAPERS)
def test_a_published_verdict_follows_from_its_scores_and_todays_claim(name):
    claim, results = configs.load_claim(name), FOLDER / "results" / name
    scores = {k: v[""] for k, v in jaxrl.analysis.compare(results / "scores.csv").scores.items()}
    result = json.loads((results / "result.json").read_text())
    assert list(scores) == list(claim.arms) and result["statement"] == claim.statement
    assert reproduction.judge(claim, scores)[0] == result["verdict"]
    assert not result["hardly_fired"] and not any("dirty" in commit for commit in result["commits"])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_has_its_pictures_and_uses_only_public_names(name):
    cells = [cell for cell in nbformat.read(FOLDER / name, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for node in ast.walk(ast.parse("\n".join(cell.source for cell in cells))):
        assert not (isinstance(node, ast.ImportFrom) and node.module.startswith("jaxrl"))
        if isinstance(node, ast.Attribute) and (path := ast.unparse(node.value)).startswith(
            "jaxrl"
        ):
            owner = eval(path) if "(" not in path else None
            assert node.attr in getattr(owner, "__all__", [node.attr]) and node.attr[0] != "_"


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_at_smoke_scale(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_SCALE", "smoke")
    shutil.copy(FOLDER / "my_paper.py", tmp_path)
    book = nbformat.read(FOLDER / name, 4)
    nbclient.NotebookClient(book, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert list(tmp_path.glob("runs/*/result.json"))


@pytest.mark.parametrize("name", PAPERS)
def test_a_paper_refuses_a_scale_that_it_lacks(name):
    for load, prefix in ((jaxrl.load_config, "papers/"), (configs.load_claim, "")):
        with pytest.raises(jaxrl.UserError, match="no scale 'huge'"):
            load(f"{prefix}{name}:huge")
