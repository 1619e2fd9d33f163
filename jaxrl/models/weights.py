"""Between safetensors files and parameter trees."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.errors import UserError
from jaxrl.models import hub
from jaxrl.models.adapters import Params
from jaxrl.models.transformer import Transformer
from jaxrl.run.files import write_json

SHARD_BYTES = 5 * 10**9
SCORE = "score.weight"
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_UNSTACKED = {"embedding": _EMBEDDING, "head": _HEAD, "norm": "model.norm.weight"}
_BLOCKS = dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm"), "self_attn.")
_BLOCKS |= dict.fromkeys(("gate_proj", "up_proj", "down_proj"), "mlp.")


@dataclasses.dataclass(frozen=True)
class Tensors:
    """The tensors of some safetensors files, read one at a time."""

    files: Mapping[str, Path]

    @classmethod
    def open(cls, shards: Sequence[Path]) -> "Tensors":
        files: dict[str, Path] = {}
        for shard in shards:
            with _opened(shard) as file:
                files |= dict.fromkeys(file.keys(), shard)
        return cls(files)

    def __getitem__(self, name: str) -> np.ndarray:
        # Opened anew each time, so that pages already read do not stay in memory.
        with _opened(self.files[name]) as file:
            return file.get_tensor(name)

    def piece(self, name: str, index: Any) -> np.ndarray:
        with _opened(self.files[name]) as file:
            return file.get_slice(name)[index]

    def shape(self, name: str) -> tuple[int, ...]:
        with _opened(self.files[name]) as file:
            return tuple(file.get_slice(name).get_shape())


@dataclasses.dataclass(frozen=True)
class Stored:
    """A parameter that is still in its files, one tensor a layer. Slices read only themselves."""

    tensors: Tensors
    path: tuple[str, ...]
    names: Sequence[str]
    shape: tuple[int, ...]

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        stacked = self.path[0] == "layers"
        within = index[stacked:][:: -1 if self.path[-1] == "kernel" else 1]
        names = self.names[index[0]] if stacked else self.names
        pieces = [_flip(self.path, self.tensors.piece(name, within)) for name in names]
        return np.stack(pieces) if stacked else pieces[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[(slice(None),) * len(self.shape)], dtype)


def read(net: Transformer, tensors: Tensors, name: str) -> Params:
    """Checks every name and shape, and gives `Stored` parameters."""
    shapes = flatten_dict(jax.eval_shape(net.init, jax.random.key(0)))
    names = {path: _tensor_names(path, net.layers) for path in shapes}
    _check_names(tensors, set(itertools.chain(*names.values())), name)
    for path, wanted in shapes.items():
        implied = _flip(path, np.broadcast_to(0, wanted.shape[path[0] == "layers" :])).shape
        for key in names[path]:
            if (found := tensors.shape(key)) != implied:
                raise UserError(
                    f"In {name}, {key} has the shape {found}, but config.json implies {implied}."
                )
    return unflatten_dict({p: Stored(tensors, p, names[p], x.shape) for p, x in shapes.items()})


def read_scorer(tensors: Tensors, name: str) -> np.ndarray:
    """`[width, 1]`."""
    if SCORE not in tensors.files or tensors.shape(SCORE)[0] != 1:
        raise UserError(f"{name} is no reward model: it needs a {SCORE} with one output.")
    return tensors[SCORE].astype(np.float32).T


def replace_head(folder: Path, kernel: np.ndarray) -> None:
    """Rewrites the tensors in `folder` with a `[width, 1]` scorer in place of the language head."""
    old = Tensors.open(shards := sorted(folder.glob("*.safetensors")))
    tensors = {key: old[key] for key in old.files if key != _HEAD} | {SCORE: kernel.T}
    for file in shards:
        file.unlink()
    (folder / hub.INDEX).unlink(missing_ok=True)
    write(tensors, folder)


def to_tensors(net: Transformer, params: Params, source: Tensors | None) -> dict[str, np.ndarray]:
    """Undoes `read`. Keeps the source's types if that rounds nothing, and otherwise float32."""
    tensors = {}
    for path, value in flatten_dict(params).items():
        pieces = np.asarray(value) if path[0] == "layers" else [np.asarray(value)]
        for key, piece in zip(_tensor_names(path, net.layers), pieces, strict=True):
            tensors[key] = _flip(path, piece)
    if source is None:
        return tensors
    spare = set(source.files) - set(tensors)
    tensors |= {key: tensors[_EMBEDDING] if key == _HEAD else source[key] for key in sorted(spare)}
    narrowed = {}
    for key, tensor in tensors.items():
        narrowed[key] = tensor.astype(source[key].dtype, copy=False)
        if not np.array_equal(narrowed[key].astype(tensor.dtype, copy=False), tensor):
            return tensors
    return narrowed


def write(tensors: Mapping[str, np.ndarray], folder: Path) -> None:
    """Writes `model.safetensors`, or shards and their index."""
    shards: list[list[str]] = [[]]
    size = 0
    for key, tensor in tensors.items():
        if shards[-1] and size + tensor.nbytes > SHARD_BYTES:
            shards.append([])
            size = 0
        shards[-1].append(key)
        size += tensor.nbytes
    places: dict[str, str] = {}
    for number, keys in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else hub.WEIGHTS
        contiguous = {key: np.ascontiguousarray(tensors[key]) for key in keys}
        safetensors.numpy.save_file(contiguous, folder / name, metadata={"format": "pt"})
        places |= dict.fromkeys(keys, name)
    if shards[1:]:
        total = sum(tensor.nbytes for tensor in tensors.values())
        write_json(folder / hub.INDEX, {"metadata": {"total_size": total}, "weight_map": places})


def _tensor_names(path: tuple[str, ...], layers: int) -> list[str]:
    if path[0] != "layers":
        return [_UNSTACKED[path[0]]]
    _, module, leaf = path
    tail = f"{_BLOCKS.get(module, '')}{module}.{'bias' if leaf == 'bias' else 'weight'}"
    return [f"model.layers.{index}.{tail}" for index in range(layers)]


def _flip(path: tuple[str, ...], tensor: np.ndarray) -> np.ndarray:
    """Torch stores a linear layer as `[out, in]`, and Flax as `[in, out]`."""
    return tensor.T if path[-1] == "kernel" else tensor


def _check_names(tensors: Tensors, wanted: set[str], name: str) -> None:
    spare = {key for key in set(tensors.files) - wanted if not key.endswith("rotary_emb.inv_freq")}
    for fault, keys in (
        ("lacks", wanted - set(tensors.files)),
        ("has unknown", spare - {_HEAD, SCORE}),
    ):
        if keys:
            listed = ", ".join(sorted(keys)[:3]) + f" and {len(keys) - 3} more" * (len(keys) > 3)
            raise UserError(f"{name} {fault} tensors: {listed}.")
    if _HEAD in spare and not np.array_equal(tensors[_HEAD], tensors[_EMBEDDING]):
        raise UserError(
            f"{name} says that its embeddings are tied, but {_HEAD} differs from them. "
            "Set tie_word_embeddings to false in its config.json."
        )


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
