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
from jaxrl.run.folder import write_json

SHARD_BYTES = 5 * 10**9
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


def read(net: Transformer, tensors: Tensors, name: str) -> Params:
    """Parameters on the host, in the files' own type."""
    shapes = flatten_dict(jax.eval_shape(net.init, jax.random.key(0)))
    names = {path: _tensor_names(path, net.layers) for path in shapes}
    _check_names(tensors, set(itertools.chain(*names.values())), name)
    params = {}
    for path, wanted in shapes.items():
        pieces = [_flip(path, tensors[key]) for key in names[path]]
        stacked = path[0] == "layers"
        for key, piece in zip(names[path], pieces, strict=True):
            if piece.shape != wanted.shape[stacked:]:
                implied = _flip(path, np.broadcast_to(0, wanted.shape[stacked:])).shape
                raise UserError(
                    f"In {name}, {key} has the shape {tensors[key].shape}, "
                    f"but config.json implies {implied}."
                )
        params[path] = np.stack(pieces) if stacked else pieces[0]
    return unflatten_dict(params)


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
    for fault, keys in (("lacks", wanted - set(tensors.files)), ("has unknown", spare - {_HEAD})):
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
