"""Tasks from other projects, each an extra."""

import functools
import os
import random
from collections.abc import Mapping
from typing import Any

from jaxrl.errors import UserError, import_extra, suggest
from jaxrl.run.options import FilePath
from jaxrl.run.parts import Fraction
from jaxrl.tasks.answers import check_answer, extract_answer, is_number
from jaxrl.tasks.problems import Generated, Listed, Problem, Task

_scorers: dict[str, Any] = {}  # reasoning-gym datasets by config: some take seconds to build


def gsm8k(*, data_dir: FilePath | None = None) -> Task:
    """GSM8K's train and test splits, which TFDS downloads to `data_dir` on first use."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # or Google's libraries probe for a cloud host
    tfds = import_extra("tensorflow_datasets", extra="tfds")
    module = import_extra("tensorflow_datasets.text.gsm8k", extra="tfds")
    try:
        builder = module.Gsm8k(data_dir=data_dir, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # each downloader has its own
        raise UserError(
            f"TFDS could not prepare GSM8K: {error!s:.300}\n"
            "With its files, use --config.task=train.jsonl --config.task.test_path=test.jsonl."
        ) from error

    def read(split: str) -> list[Problem]:
        rows = ({k: v.decode() for k, v in row.items()} for row in builder.as_data_source(split))
        return [
            Problem(
                row["question"],
                {"answer": row["short_answer"]},
                demonstration=row["answer"],
                source=f"gsm8k {split}, problem {number}",
            )
            for number, row in enumerate(rows, 1)
        ]

    return Listed(read("train"), read("test"))


def reasoning_gym(
    name: str, *, options: Mapping[str, Any] | None = None, held_out: Fraction = 0.1
) -> Task:
    """A reasoning-gym dataset. Only a full score counts: it gives wrong answers some credit."""
    gym = import_extra("reasoning_gym", extra="reasoning-gym")
    if name not in (known := gym.factory.DATASETS):
        raise UserError(f"reasoning-gym has no dataset {name!r}. {suggest(name, known)}")
    try:
        dataset = gym.create_dataset(name, **{"seed": 0, "size": 2**30, **(options or {})})
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"reasoning-gym's {name} refuses its options: {error}") from error

    def make(rng: random.Random) -> Problem:
        entry = dataset[rng.randrange(len(dataset))]
        return Problem(
            entry["question"],
            {"answer": entry["answer"], "metadata": entry["metadata"]},
            verify=functools.partial(_full_score, type(dataset), dataset.config, entry),
            demonstration=entry["answer"],
            source=f"reasoning-gym's {name}",
        )

    return Generated(make, held_out)


def _full_score(kind: type, config: Any, entry: Mapping[str, Any], completion: str) -> bool:
    if repr(config) not in _scorers:
        _scorers[repr(config)] = kind(config)
    given = extract_answer(completion) or completion.strip()
    if _scorers[repr(config)].score_answer(given, entry) >= 1:
        return True
    return is_number(str(entry["answer"])) and check_answer(completion, entry["answer"])
