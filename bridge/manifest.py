"""Reads and writes files of Kubernetes objects."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import yaml

from bridge import plain_yaml
from bridge.model.errors import InputError
from bridge.model.text import quoted

Json = dict[str, Any]

MAX_BYTES = 1024 * 1024
_MAX_DIGITS = 300
# To kubectl these are numbers or booleans, although they are text to PyYAML.
_NOT_TEXT = re.compile(r"[yYnN]|[-+]?[._0-9][-+._0-9a-fA-FoOxX]*")
# Text pasted from a web page has these where YAML needs a space.
_FALSE_SPACE = re.compile(r"\A-?\xa0|:\xa0|\xa0\Z|\xa0#")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ODD_SPACE = re.compile("[\x85\xa0\u2028\u2029]")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


class Edit(Protocol):
    def __call__(self, text: str, *, bare: bool) -> object:
        """`bare` is true if the text was not in quotes."""


class _Unquoted(str):
    __slots__ = ()


class _Loader(yaml.CSafeLoader):
    """With libyaml, which takes the same tabs as kubectl does."""

    def text(self, node: yaml.ScalarNode) -> str:
        if node.style:
            return str(node.value)
        if _FALSE_SPACE.search(node.value):
            raise ValueError(f"line {node.start_mark.line + 1}: {plain_yaml.NO_BREAK_SPACE}")
        return _Unquoted(node.value)

    def number(self, node: yaml.ScalarNode) -> object:
        """To kubectl, 1:30:00 is text, and not in base 60. JSON has no infinity."""
        if ":" in node.value or len(node.value) > _MAX_DIGITS:
            return node.value
        found = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return found if math.isfinite(found) else node.value

    def mapping(self, node: yaml.MappingNode) -> dict[str, object]:
        """A key is text, even if it is `on` or `010`."""
        self.flatten_mapping(node)
        for key in (key for key, _ in node.value if not isinstance(key, yaml.ScalarNode)):
            raise ValueError(f"line {key.start_mark.line + 1}: a key must be a name")
        return {self.text(key): self.construct_object(each, deep=True) for key, each in node.value}


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.mapping)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.number)
for _tag in ("str", "timestamp", "binary", "value"):  # JSON has none of the last three
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.text)


class _Dumper(yaml.CSafeDumper):
    def text(self, text: str) -> yaml.ScalarNode:
        needs_quotes = _NOT_TEXT.fullmatch(text) or _ODD_SPACE.search(text)
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.text)


def _json_documents(text: str) -> list[object] | None:
    """None if it is not JSON. YAML would misread some, such as an escaped surrogate pair."""
    decode, found = json.JSONDecoder(parse_constant=str).raw_decode, []
    try:
        at = 0
        while (at := _JSON_SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            document, at = decode(text, at)
            found.append(document)
    except json.JSONDecodeError:
        return None
    return found


def _documents(text: str) -> Iterable[object]:
    if text.lstrip().startswith("{") and (documents := _json_documents(text)):
        return documents
    plain_yaml.check_size(text)
    return yaml.load_all(text.removesuffix("\n") + "\n", _Loader)  # kubectl too ends the last line


def _unchanged(text: str, *, bare: bool) -> str:  # noqa: ARG001
    return text


def _text(text: str, edit: Edit) -> object:
    if _SURROGATE.search(text):
        raise ValueError(f"the text {quoted(text)} has half of a surrogate pair; remove that")
    return edit(str(text), bare=isinstance(text, _Unquoted))


def _json(value: object, edit: Edit, budget: Iterator[int], depth: int = 1) -> object:
    """To Kubernetes, a null is the same as an absent key."""
    if next(budget, None) is None:
        raise ValueError(plain_yaml.TOO_LARGE)
    if depth > plain_yaml.MAX_DEPTH and isinstance(value, dict | list):  # in JSON, or by aliases
        raise ValueError(plain_yaml.TOO_DEEP)
    if isinstance(value, dict):
        pairs = ((str(key), each) for key, each in value.items() if each is not None)
        return {str(_text(key, edit)): _json(each, edit, budget, depth + 1) for key, each in pairs}
    if isinstance(value, list | set | tuple):
        return [_json(each, edit, budget, depth + 1) for each in value]
    return _text(value, edit) if isinstance(value, str) else value


def _objects(documents: Iterable[object], name: str) -> Iterator[Json]:
    for each in documents:
        if not isinstance(each, dict) or not all(
            isinstance(each.get(key), str) for key in ("apiVersion", "kind")
        ):
            raise InputError(f"{name} must hold objects that each have `apiVersion` and `kind`.")
        if each["kind"] == "List" and isinstance(each.get("items"), list):
            yield from _objects(each["items"], name)
        elif isinstance(each.setdefault("metadata", {}), dict):
            yield each
        else:
            raise InputError(f"{name}: the `metadata` of its {each['kind']} must be a mapping.")


def read(data: bytes, name: str, edit: Edit = _unchanged) -> list[Json]:
    """Reads YAML or JSON, and passes each string through `edit`. Raises InputError."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES // 1024} KiB. Is it the right file?")
    budget = iter(range(plain_yaml.MAX_VALUES))
    with plain_yaml.parse_errors(name, data=data):
        parsed = _documents(plain_yaml.decode(data))
        documents = [_json(each, edit, budget) for each in parsed if each]
    if not (found := list(_objects(documents, name))):
        raise InputError(f"{name} holds no Kubernetes object.")
    return found


def holds_pods(value: object) -> bool:
    if isinstance(value, dict):
        return "containers" in value or any(map(holds_pods, value.values()))
    return isinstance(value, list) and any(map(holds_pods, value))


def write(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
