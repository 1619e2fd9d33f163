"""Writes docs/papers.md from the committed results: `python notebooks/index.py`."""

import json
import re
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "papers.md"
_TOP = """<!-- Written by notebooks/index.py. -->
# Papers

Each claim was committed before it was run, and its [verdict](evidence.md#claims) holds only at our
small scale. `jaxrl reproduce PAPER` repeats one, with `PAPER` the last word of its config.

Where a claim's seeds share one pretrained model, its interval leaves out the luck of pretraining,
and rounding alone gives each kind of processor a different one. ROVER, PAR and Kimi k1.5 each had
another verdict from a second such model, so take a narrow result lightly.

| Paper | Claim | Config | Notebook | Verdict |
|---|---|---|---|---|
"""
_END = """
To begin, take [the tour](../notebooks/tour.ipynb), and then
[add a paper of your own](../notebooks/your_paper.ipynb).

A verdict links to its scores, with the command, commit and hardware. To add a result, copy
`scores.csv` and `result.json` to `notebooks/results/PAPER/`, and run `notebooks/index.py`. The
notebooks run at the scale in `$JAXRL_SCALE`, by default `laptop`, and keep their runs in `runs/`.
Those that say so draw these published scores unless it is set.
"""


def page() -> str:
    rows = []
    for file in sorted(HERE.glob("results/*/result.json")):
        name, result = file.parent.name, json.loads(file.read_text())
        if result["paper"]:
            call = re.compile(rf'reproduce\(f\\"{name}:|scores\(\\"{name}\\"')
            [book] = [b for b in HERE.glob("*.ipynb") if call.search(b.read_text())]
            cells = [
                result["paper"],
                result["statement"],
                f"[`papers/{name}`](../configs/papers/{name}.py)",
                f"[{book.stem}](../notebooks/{book.name})",
                f"[{result['verdict']}](../notebooks/results/{name})",
            ]
            rows.append(f"| {' | '.join(cells)} |\n")
    return _TOP + "".join(rows) + _END


if __name__ == "__main__":
    PAGE.write_text(page())
