"""Text and chat messages to token ids, and back."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from jaxrl.errors import UserError
from jaxrl.models import chat_template, plain_tools
from jaxrl.models.chat_template import Messages
from jaxrl.models.plain_tools import Schemas
from jaxrl.run.files import read_json, write_json

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ANSWER = "<answer>"
_EXCHANGE = {"role": "user", "content": "?"}, {"role": "assistant", "content": _ANSWER}
_TRAINING_DAY = datetime.datetime(
    2025, 1, 1
)  # for templates with a date: no run hangs on the clock


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Tokenizer:
    """A `tokenizers.Tokenizer`, with what a model adds to it.

    Attributes:
      backend: splits text into ids.
      stop_ids: each ends a completion. The first also ends supervised targets, unless the chat
        template closes a turn with another.
      template: the Jinja chat template, if any.
      variables: for the template: special tokens, and options such as `enable_thinking`.
      chat: whether a task's text prompts are sent through the template as a user's message.
    """

    backend: tokenizers.Tokenizer
    stop_ids: tuple[int, ...]
    template: str | None = None
    variables: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    chat: bool = True

    @classmethod
    def from_folder(cls, folder: str | Path) -> "Tokenizer":
        """Reads a Hugging Face folder. Every end token that any of its files declares is a stop."""
        folder = Path(folder)
        try:
            backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the library raises nothing more specific
            raise UserError(f"Cannot read {folder / 'tokenizer.json'}: {error}") from error
        backend.no_truncation()
        backend.no_padding()
        settings, special, generation, model = (
            _settings(folder / f"{name}.json")
            for name in ("tokenizer_config", "special_tokens_map", "generation_config", "config")
        )
        added = settings.get("added_tokens_decoder", {})
        for token in (added[index] for index in sorted(added, key=int)):
            flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            backend.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
        variables = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in (special | settings).items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        stops = [backend.token_to_id(variables.get("eos_token", ""))]
        for declared in (generation.get("eos_token_id"), model.get("eos_token_id")):
            stops += declared if isinstance(declared, list) else [declared]
        stop_ids = tuple(dict.fromkeys(stop for stop in stops if stop is not None))
        template = _template(folder, settings)
        return cls(backend=backend, stop_ids=stop_ids, template=template, variables=variables)

    def encode(self, prompt: str | Messages) -> list[int]:
        """Ids of plain text, or of messages followed by the opening of the assistant's turn."""
        if not isinstance(prompt, str):
            return self._ids(self._render(prompt, add_generation_prompt=True), special=False)
        start = self.variables.get("bos_token")
        return self._ids(prompt, special=not (start and prompt.startswith(start)))

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without special tokens."""
        return self.backend.decode(list(ids), skip_special_tokens=True)

    def encode_prompt(self, prompt: str | Messages, *, tools: Schemas = ()) -> list[int]:
        """Ids of a task's prompt, as training sees it, with the JSON schemas of any `tools`."""
        offered = {"tools": list(tools)} if tools and self._knows_tools else {}
        if tools and not offered:
            prompt = plain_tools.offer(prompt, tools)
        wrap = isinstance(prompt, str) and self.is_chat(prompt)
        prompt = [{"role": "user", "content": prompt}] if wrap else prompt
        if isinstance(prompt, str):
            return self.encode(prompt)
        return self._ids(self._opened(prompt, **offered), special=False)

    def encode_reply(self, messages: Messages, *, chat: bool) -> list[int]:
        """Ids from the stop token of one of the model's turns to the start of its next.

        Only the reply is rendered, since a template may rewrite earlier turns.
        """
        if not (chat and self._knows_tools):
            messages = plain_tools.as_user(messages)
        messages = [{**one, "content": self._defused(one["content"])} for one in messages]
        if not chat:
            return self._ids("".join(f"\n{one['content']}\n" for one in messages), special=False)
        ids = self._ids(self._opened([*_EXCHANGE, *messages]).partition(_ANSWER)[2], special=False)
        return ids[next((at + 1 for at, token in enumerate(ids) if token in self._closing), 0) :]

    def is_chat(self, prompt: str | Messages) -> bool:
        """Whether training sends this prompt through the template."""
        return not isinstance(prompt, str) or bool(self.chat and self.template)

    def encode_target(self, text: str) -> list[int]:
        """Ids of a completion to imitate, with the stop token that ends it."""
        return [*self.encode_text(text), *self._closing]

    def encode_text(self, text: str) -> list[int]:
        """Ids of a piece of a completion."""
        return self._ids(text, special=False)

    def encode_ending(self, *, chat: bool) -> list[int]:
        """Ids of all that follows a reply in a finished text, as reward models are shown it."""
        if not chat:
            return list(self.stop_ids[:1])
        return self.encode_text(
            self._render(_EXCHANGE, add_generation_prompt=False).rpartition(_ANSWER)[2]
        )

    def save(self, folder: Path) -> None:
        """Writes the files that `from_folder` and transformers read."""
        self.backend.save(str(folder / "tokenizer.json"))
        special = {k: v for k, v in self.variables.items() if k.endswith("_token")}
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": self.template}
        write_json(folder / "tokenizer_config.json", settings | special)
        write_json(folder / "generation_config.json", {"eos_token_id": list(self.stop_ids)})

    @functools.cached_property
    def _closing(self) -> tuple[int, ...]:
        if self.template and self.chat:
            for token in self.encode_ending(chat=True):
                if token in self.stop_ids:
                    return (token,)
        return self.stop_ids[:1]

    @functools.cached_property
    def _knows_tools(self) -> bool:
        probe = {"name": "probed", "description": "", "parameters": {"properties": {}}}
        tools = [{"type": "function", "function": probe}]
        return bool(self.template and self.chat) and "probed" in self._opened(
            _EXCHANGE[:1], tools=tools
        )

    @functools.cached_property
    def _specials(self) -> list[str]:
        added = self.backend.get_added_tokens_decoder().values()
        return [token.content for token in added if token.special]

    def _defused(self, text: str) -> str:
        """Without special tokens, with which a tool's output could end its own turn."""
        text = text.encode(errors="replace").decode()
        while found := next((one for one in self._specials if one in text), None):
            text = text.replace(found, "")
        return text

    def _opened(self, messages: Messages, **options: Any) -> str:
        today = _TRAINING_DAY.strftime
        return self._render(messages, add_generation_prompt=True, strftime_now=today, **options)

    def _ids(self, text: str, *, special: bool) -> list[int]:
        try:
            return self.backend.encode(text, add_special_tokens=special).ids
        except Exception as error:  # the library raises nothing more specific
            raise UserError(
                f"The model has no tokens for part of {text!r:.200}: {error}"
            ) from error

    def _render(self, messages: Messages, **options: Any) -> str:
        if self.template is None:
            raise UserError("The model has no chat template, so prompts must be plain text.")
        return chat_template.render(self.template, messages, **{**self.variables, **options})


def build_tokenizer(words: Sequence[str] | None) -> Tokenizer:
    """A tokenizer of `words` between spaces, or else of bytes. Id 0 ends a text."""
    end = "<end>"
    if words is None:
        symbols = [end, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
        vocab = {symbol: index for index, symbol in enumerate(symbols)}
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, []))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
    else:
        vocab = {word: index for index, word in enumerate(dict.fromkeys([end, *words]))}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens([end])
    return Tokenizer(backend=backend, stop_ids=(0,), variables={"eos_token": end})


def _settings(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _template(folder: Path, settings: Mapping[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    template = settings.get("chat_template")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    return template
