"""Reads an input file, in JSON or YAML."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ....runtime.host.files import PathLike, read_text
from ....runtime.host.warn import warn
from .old_inputs import translate


def read_input(path: PathLike, quietly: bool = False) -> dict[str, Any]:
    """The file as plain data, in today's layout."""
    text = read_text(Path(path))
    try:
        if Path(path).suffix.lower() in (".yaml", ".yml"):
            given = yaml.load(text, _Loader)
        else:
            given = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"{path} cannot be parsed: {_cause(error, text)}") from None
    if not isinstance(given, dict):
        raise ValueError(f"{path} must hold the sections model, learning_rate, loss and training")

    try:
        notes = translate(given)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    for note in [] if quietly else notes:
        warn(f"{path}: {note}")
    return given


def _cause(error: Exception, text: str) -> str:
    if not text.strip():
        return "it is empty"
    cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
    if isinstance(error, json.JSONDecodeError):
        cause += f", at {text[error.pos :][:20]!r}. JSON allows no comments, and no comma after a last entry"
    return cause + ". It also has no-break spaces, as from a web page; make them plain ones" * ("\xa0" in text)


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value and not str(key).startswith("_"):
            raise ValueError(f"the key '{key}' is given twice, with different values")
        found[key] = value
    return found


class _Loader(yaml.SafeLoader):
    """Unlike YAML 1.1, it takes 1e6 for a number, and nobelium for no boolean."""

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        return node.value.lower() == "true" if node.value.lower() in ("true", "false") else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        own = [(key.value, str(value.value)) for key, value in node.value if isinstance(key.value, str)]
        _without_repeats([pair for pair in own if pair[0] != "<<"])
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)
