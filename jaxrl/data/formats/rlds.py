"""RLDS episodes through TFDS, with no TensorFlow.

An episode of T transitions has T + 1 steps. The last holds the final observation and `is_terminal`,
and its action and reward mean nothing. We add `is_truncated`, since both flags may be true at once.
"""

import functools
import itertools
import logging
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.data import episodes
from jaxrl.data.episodes import Episode
from jaxrl.errors import UserError, import_extra, suggest
from jaxrl.run.events import checksum

logger = logging.getLogger(__name__)

_INFO = "dataset_info.json"
_SHARD = 1000  # episodes


def find(path: Path) -> Path | None:
    """The dataset at `path`, or the only one in the `name/config/version` folders below it."""
    found = [file.parent for depth in range(4) for file in path.glob("*/" * depth + _INFO)]
    if len(found) > 1 and found[0] != path:
        raise UserError(f"{path} holds several datasets. Choose one, such as {max(found)}.")
    return found[0] if found else None


def read(folder: Path, split: str | None, actions: bool, last_step_acts: bool) -> Iterator[Episode]:
    tfds = import_extra("tensorflow_datasets", extra="tfds")
    info = tfds.builder_from_directory(folder).info
    names = list(info.splits)
    split = split or (names[0] if len(names) == 1 else "train")
    if split not in names:
        raise UserError(f"{folder} has no split {split!r}. {suggest(split, names)}")
    if "steps" not in info.features:
        raise UserError(f"{folder} has no field 'steps', so it is not RLDS.")
    known = info.features["steps"].feature
    needed = ["observation", *["action"] * actions, "reward", "is_terminal"]
    if missing := [name for name in needed if name not in known]:
        raise UserError(f"{folder}: its steps have no {missing[0]!r}, only {', '.join(known)}.")
    wanted, skip = needed + ["is_truncated"] * ("is_truncated" in known), tfds.decode.SkipDecoding()
    warn = functools.cache(logger.warning)
    for number, record in enumerate(_records(info, split)):
        # TFDS would decode one step at a time, which is a hundred times slower.
        raw = info.features.deserialize_example_np(record, decoders={"steps": skip})["steps"]
        steps = {name: _decoded(known[name], raw[name]) for name in wanted}
        where = f"{folder}, episode {number}"
        terminal = episodes.flags(steps["is_terminal"], "is_terminal", where)
        if terminal[:-1].any() and not terminal[terminal.argmax() :].all():
            raise UserError(
                f"{where}: is_terminal is set at step {terminal.argmax()}, and goes on."
            )
        if not last_step_acts and np.any(steps["reward"][-1:]):
            warn("%s has rewards on last steps. To count those, set last_step_acts.", folder)
        if not (count := len(terminal) - (not last_step_acts)) > 0:
            warn("%s has episodes without a transition, which are left out.", folder)
            continue
        yield Episode(
            observation=_at(steps["observation"], np.arange(count + 1).clip(max=len(terminal) - 1)),
            action=_at(steps["action"], np.arange(count)) if actions else None,
            reward=steps["reward"][:count],
            terminated=terminal[-1],
            truncated=steps.get("is_truncated", ~terminal)[-1],
        )


def write(folder: Path, given: Iterator[Episode]) -> None:
    tfds = import_extra("tensorflow_datasets", extra="tfds")
    steps = map(_steps, given)
    first = next(steps)
    features = {name: _feature(tfds, array) for name, array in first.items()}
    folder.mkdir()
    info = tfds.core.DatasetInfo(
        builder=tfds.core.DatasetIdentity(
            name="episodes", version="1.0.0", data_dir=str(folder), module_name="jaxrl"
        ),
        features=tfds.features.FeaturesDict({"steps": tfds.features.Dataset(features)}),
    )
    writer = tfds.core.SequentialWriter(info, _SHARD, file_format="array_record")
    writer.initialize_splits(["train"])
    for one in itertools.chain([first], steps):
        writer.add_examples({"train": [{"steps": one}]})
    writer.close_all()


def _steps(one: Episode) -> dict[str, np.ndarray]:
    index = np.arange(len(one) + 1)
    last = index == len(one)
    padded = {"action": one.action, "reward": one.reward.astype(np.float32)}
    return {
        "observation": one.observation,
        **{
            k: np.concatenate([v, np.zeros_like(v[:1])]) for k, v in padded.items() if v is not None
        },
        "discount": (~last).astype(np.float32),
        "is_first": index == 0,
        "is_last": last,
        "is_terminal": last & one.terminated,
        "is_truncated": last & one.truncated,
    }


def _feature(tfds: Any, array: np.ndarray) -> Any:
    """Stored as numbers, float64 would be narrowed, and each byte of a picture would grow."""
    packed = array.dtype == np.float64 or (array.dtype == np.uint8 and array.ndim > 1)
    encoding = "zlib" if packed else "none"
    return tfds.features.Tensor(shape=array.shape[1:], dtype=array.dtype, encoding=encoding)


def _decoded(feature: Any, raw: Any) -> Any:
    """`[step, ...]` numbers, or a dict of them. Text, such as an instruction, is left out."""
    if isinstance(raw, Mapping):
        kept = [name for name in raw if type(feature[name]).__name__ != "Text"]
        found = {name: _decoded(feature[name], raw[name]) for name in kept}
        return {k: v for k, v in found.items() if isinstance(v, dict) or v.dtype.kind in "biuf"}
    if (array := np.asarray(raw)).dtype.kind in "biuf":
        return array
    return np.array([feature.decode_example_np(step) for step in array])


def _at(field: Any, index: np.ndarray) -> Any:
    return {k: _at(v, index) for k, v in field.items()} if isinstance(field, dict) else field[index]


def _records(info: Any, split: str) -> Iterator[bytes]:
    shards, kind = info.splits[split], getattr(info.file_format, "value", "tfrecord")
    if kind not in ("tfrecord", "array_record"):
        raise UserError(f"{info.data_dir} is in {kind}. We read tfrecord and array_record.")
    for place, length in zip(shards.filepaths, shards.shard_lengths, strict=True):
        if not (path := Path(place)).is_file():
            raise UserError(f"{path} is missing.")
        count = 0
        for record in _frames(path) if kind == "tfrecord" else _array_records(path):
            count += 1
            yield record
        if count != length:
            raise UserError(f"{path} holds {count} episodes, but {_INFO} lists {length}.")


def _array_records(path: Path) -> Iterator[bytes]:
    module = import_extra("array_record.python.array_record_module", extra="tfds")
    reader = module.ArrayRecordReader(str(path))
    try:
        yield from (reader.read() for _ in range(reader.num_records()))
        reader.close()
    except (RuntimeError, IndexError) as error:
        raise UserError(f"{path} is damaged or cut short. {error}") from error


def _frames(path: Path) -> Iterator[bytes]:
    def take(size: int) -> bytes:
        start, data = file.tell(), file.read(size)
        if file.read(4) != checksum(data):
            raise UserError(f"{path} is damaged or cut short at byte {start}.")
        return data

    with path.open("rb") as file:
        while file.peek(1):
            yield take(*struct.unpack("<Q", take(8)))
