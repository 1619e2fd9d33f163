"""Where models come from: a checkpoint, a random start, or an earlier stage."""

import dataclasses
import functools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from jaxrl.errors import UserError
from jaxrl.models import architectures, hub, weights
from jaxrl.models.adapters import Params
from jaxrl.models.language_model import LanguageModel
from jaxrl.models.tokenizer import Tokenizer, build_tokenizer
from jaxrl.models.transformer import Transformer
from jaxrl.run.config import Config
from jaxrl.run.files import read_json, write_json
from jaxrl.run.options import FolderOrName
from jaxrl.run.parts import Count, Part, Slot, part

__all__ = ["from_scratch", "load_pretrained"]


def load_pretrained(
    name: FolderOrName,
    *,
    revision: str | None = None,
    chat: bool = True,
    template_options: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
) -> LanguageModel:
    """A Llama, Qwen2 or Qwen3 checkpoint or reward model. Its files are fetched when needed.

    Args:
      name: a Hugging Face id, or a folder.
      revision: a branch, tag or commit on the Hub.
      chat: whether a task's text prompts go through the chat template, if there is one.
      template_options: variables for that template, such as `{"enable_thinking": False}`.
      config: what its `config.json` says of the architecture, so that it can be planned offline.
        It is ignored if its `_name_or_path` is not `name`.
    """
    files = hub.ModelFiles(str(name), revision)
    known = config if config and config.get("_name_or_path", name) == name else files.config
    net = architectures.from_config(known, files.name)

    @functools.cache
    def tokenizer() -> Tokenizer:
        real = vars(architectures.from_config(files.config, files.name))
        if changes := [f"{k} {v}" for k, v in real.items() if v != getattr(net, k)]:
            raise UserError(
                f"{files.name} has {', '.join(changes)}, unlike config.model.config. "
                "Set that to none."
            )
        found = Tokenizer.from_folder(files.folder)
        variables = {**found.variables, **(template_options or {})}
        return dataclasses.replace(found, chat=chat, variables=variables)

    def fingerprint() -> str:
        tokenizer()  # whose faults should show before the weights download
        return files.fingerprint()

    def save(params: Params, folder: Path) -> None:
        tensors = weights.to_tensors(net, params, weights.Tensors.open(files.shards))
        weights.write(tensors, folder)
        for file in hub.SMALL_FILES:
            if (files.folder / file).exists():
                shutil.copyfile(files.folder / file, folder / file)
        # transformers loads in the type named here, which must not round the updates away.
        dtype = max((tensor.dtype for tensor in tensors.values()), key=lambda d: d.itemsize).name
        write_json(folder / "config.json", files.config | {"dtype": dtype, "torch_dtype": dtype})

    def load_scorer() -> np.ndarray:
        return weights.read_scorer(weights.Tensors.open(files.shards), files.name)

    return LanguageModel(
        network=net,
        tokenizer=tokenizer,
        load_scorer=load_scorer if architectures.is_scorer(known) else None,
        load=lambda: weights.read(net, weights.Tensors.open(files.shards), files.name),
        save=save,
        fingerprint=fingerprint,
    )


def from_scratch(
    *,
    layers: Count = 2,
    width: Count = 64,
    heads: Count = 4,
    kv_heads: Count | None = None,
    mlp_width: Count | None = None,
    tied: bool = False,
    words: Sequence[str] | None = None,
) -> LanguageModel:
    """A Llama with random weights. Its tokens are `words` between spaces, or else bytes.

    `tied` shares the embedding with the head, which slows the learning of words that are only read.
    """
    if width % (2 * heads) or heads % (kv_heads or heads):
        raise UserError(
            f"The model's width ({width}) must be an even multiple of its heads ({heads}), "
            f"and those a multiple of its kv_heads ({kv_heads or heads})."
        )
    tokenizer = build_tokenizer(words)
    net = Transformer(
        vocab_size=tokenizer.backend.get_vocab_size(),
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads or heads,
        head_dim=width // heads,
        mlp_width=mlp_width or 4 * width,
        tied=tied,
    )

    def save(params: Params, folder: Path) -> None:
        weights.write(weights.to_tensors(net, params, None), folder)
        stop = {"eos_token_id": tokenizer.stop_ids[0]}
        write_json(folder / "config.json", architectures.llama_config(net) | stop)
        tokenizer.save(folder)

    return LanguageModel(network=net, tokenizer=tokenizer, save=save)


def export(model: LanguageModel, params: Params, folder: Path) -> None:
    if model.save:
        model.save(params, folder)
    else:
        weights.write({k: np.asarray(v) for k, v in flatten_dict(params, sep=".").items()}, folder)
        model.tokenizer.save(folder)


def export_scorer(model: LanguageModel, params: Params, kernel: np.ndarray, folder: Path) -> None:
    """A reward model, which for our own transformer is also one that transformers loads."""
    export(model, params, folder)
    weights.replace_head(folder, kernel)
    if (file := folder / "config.json").exists():
        # transformers would take the text's own end token for padding, and score the one before.
        config = architectures.as_scorer(read_json(file)) | {"dtype": "float32"}
        if config.get("pad_token_id") in model.tokenizer.stop_ids:
            config["pad_token_id"] = None
        write_json(file, config | {"torch_dtype": "float32"})


def checked(source: Part, name: str) -> LanguageModel:
    if not isinstance(model := source(), LanguageModel):
        raise UserError(f"{name}: {source.name} must return a LanguageModel.")
    return model


def _exported(folder: str, maker: Part, scores: bool = False) -> LanguageModel:
    """The model that a stage made with `maker`, with the weights that it exported."""
    files, model = hub.ModelFiles(folder), maker()
    net = model.network
    if scores and model.save and isinstance(net, Transformer):
        net = dataclasses.replace(net, tied=True)  # its export has no language head

    def stored() -> weights.Tensors:
        return weights.Tensors.open(sorted(Path(folder).glob("*.safetensors")))

    def load() -> Params:
        tensors = stored()
        if model.save is None:
            own = {key: tensors[key] for key in tensors.files if key != weights.SCORE}
            return unflatten_dict(own, sep=".")
        if not isinstance(net, Transformer):
            raise UserError("A stage cannot read back a model that has its own `save`.")
        return weights.read(net, tensors, folder)

    return dataclasses.replace(
        model,
        network=net,
        tokenizer=lambda: model.tokenizer,
        load=load,
        fingerprint=files.fingerprint if model.save else None,
        load_scorer=(lambda: weights.read_scorer(stored(), folder)) if scores else None,
    )


def _after_stage(folder: str, stage: Config) -> Part:
    maker = stage.experiment.options["model"]
    while isinstance(maker, Config):
        maker = maker.experiment.options["model"]
    scores = getattr(stage.experiment.fn, "exports_scorer", False)
    return Part(_exported, {"folder": folder, "maker": maker, "scores": scores})


def _named(name: str) -> ConfigDict:
    return part(load_pretrained, name=name)


_INHERITED = {name: name for name in ("seed", "task", "max_prompt_tokens", "max_new_tokens")}
SLOT = Slot(__name__, natural=_named, after_stage=_after_stage, inherits=_INHERITED)
Model = Annotated[Part, SLOT]
