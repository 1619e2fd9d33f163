import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import jaxrl
from jaxrl.run.config import Settings

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_reference_lists_exactly_the_public_names():
    def public(module):
        members = {name: getattr(module, name) for name in module.__all__}
        found = {module.__name__: {k for k, v in members.items() if not inspect.ismodule(v)}}
        for child in filter(inspect.ismodule, members.values()):
            found |= public(child)
        return found

    rows = re.findall(r"^\| `(.+?)` \| (.+) \|$", page("docs/reference.md"), re.M)
    listed = {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}
    assert listed == {module: names for module, names in public(jaxrl).items() if names}


def test_every_config_key_is_documented():
    text = "".join(
        page(f"docs/{name}.md")
        for name in ("language", "preferences", "control", "offline", "world_models", "configs")
    )
    owners = (
        Settings,
        jaxrl.language.Reinforcement,
        jaxrl.language.Preferences,
        jaxrl.control.OffPolicy,
        jaxrl.control.Offline,
        jaxrl.control.Dyna,
        jaxrl.control.Imitation,
    )
    keys = {field.name for owner in owners for field in dataclasses.fields(owner)}
    assert not {key for key in keys if f"`{key}`" not in text}


def examples(name):
    return re.findall(r"```python\n(.*?)```", page(name), re.S)


PAGES = ["README.md", *sorted(f"docs/{file.name}" for file in ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("name", list(filter(examples, PAGES)))
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in examples(name):
        exec(block.replace('"language/tiny"', '"language/tiny:smoke"'), names)
