"""Each language paper on a Hugging Face folder with a chat template, and a task from a file."""

import json

import numpy as np
import pytest
from checkpoint_files import write_llama

import jaxrl
from jaxrl import configs

PAPERS = [
    name
    for name, file in configs.bundled().items()
    if name.startswith("papers/") and "_testbed" in file.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPERS)
def test_a_paper_needs_only_another_model_and_task(name, tmp_path):
    write_llama(model := tmp_path / "model")
    rows = [
        {"prompt": f"{a} {b}", "answer": b, "solution": f"{a} {b}"} for a in "abcd" for b in "efg"
    ]
    (task := tmp_path / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = jaxrl.load_config(f"{name}:smoke")
    config.update(task=[str(task)] * 2 if name == "papers/saturn" else str(task), steps=2)
    if name == "papers/rast":
        config.model.large = config.model.small = config.model.tuned.model = str(model)
    else:
        config.model = str(model)
    last = jaxrl.train(config, tmp_path / "run").metrics[-1]
    assert np.isfinite([last["train/loss"], last["eval/success"]]).all()
    assert last["train/tokens"] > 0 and not last["train/skipped_updates"]
