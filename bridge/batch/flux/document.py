"""Reads JSON or YAML so that each value knows its line, and each scalar is the text as written."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from bridge import plain_yaml
from bridge.model.errors import InputError
from bridge.model.text import shortened, suggestion

MAX_BYTES = 1024 * 1024
MAX_VALUES = 10_000
MAX_DEPTH = 50
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s,:\[\]{}]+')
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Field:
    location: str  # such as "job.json, line 3"
    path: str  # such as "tasks[0].command"
    value: "str | list[Field] | dict[str, Field] | None"

    @property
    def subject(self) -> str:
        return f"{self.location}: {self.path or 'the jobspec'}"

    def error(self, text: str) -> InputError:
        return InputError(f"{self.subject} {text}.")

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error("must be a single value; put text in quotes")
        if not is_text(self.value):
            raise self.error("holds a NUL or a byte that is not UTF-8; remove that")
        return self.value

    def items(self) -> "list[Field]":
        if not isinstance(self.value, list):
            raise self.error("must be a list; write [A, B]")
        return self.value

    def mapping(self, known: Iterable[str] | None = None) -> "dict[str, Field]":
        """A null is the same as an absent key."""
        if not isinstance(self.value, dict):
            raise self.error("must be a mapping; write {KEY: VALUE}")
        for key, each in self.value.items():
            if known is not None and key not in known:
                hint = suggestion(key, known) or f"; the keys here are {', '.join(known)}"
                raise each.error(f"is not part of a version 1 jobspec{hint}")
        return {key: each for key, each in self.value.items() if each.value is not None}

    def get(self, key: str) -> "Field | None":
        found = self.value.get(key) if isinstance(self.value, dict) else self.mapping().get(key)
        return found if found and found.value is not None else None

    def need(self, key: str) -> "Field":
        if (found := self.get(key)) is None:
            raise self.error(f"has no `{key}`; add it, as `flux run --dry-run` does")
        return found


def is_text(value: str) -> bool:
    """Whether a process can be given it through the API server."""
    return not _NOT_TEXT.search(value)


class _Budget:
    def __init__(self) -> None:
        self.spent = self._letters = 0

    def spend_text(self, line: int, text: str) -> None:
        self._letters += len(text)
        if self._letters > plain_yaml.MAX_TEXT:
            raise ValueError(f"line {line + 1}: its aliases repeat too much")

    def spend(self, line: int, depth: int) -> None:
        self.spent += 1
        if self.spent > MAX_VALUES or depth > MAX_DEPTH:
            raise ValueError(
                f"line {line + 1}: a jobspec has at most {MAX_VALUES} values, "
                f"{MAX_DEPTH} levels deep. Is it the right file? If so, make it smaller"
            )


class _Loader(yaml.BaseLoader):
    """Stops at the limits while it parses, since a megabyte of YAML takes seconds."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._budget, self._depth = _Budget(), 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if index is not None:  # otherwise it is a key
            self._budget.spend(self.line, self._depth)
        self._depth += 1
        try:
            return super().compose_node(parent, index)
        finally:
            self._depth -= 1


def _json_tokens(text: str) -> Iterator[tuple[str, Any]]:
    line = 0
    for match in _JSON_TOKEN.finditer(text):
        if match[0] == "\n":
            line += 1
        else:
            yield match[0], yaml.Mark("", 0, line, 0, None, 0)


def _json_node(first: tuple[str, Any], rest: Iterator[tuple[str, Any]], left: list[int]) -> Any:
    """`json` has checked the text, but keeps no lines. PyYAML would misread some of its strings."""
    word, mark = first
    left[0] -= 1
    if left[0] < 0:
        raise ValueError(
            f"line {mark.line + 1}: a jobspec has at most {MAX_VALUES} values; make it smaller"
        )
    if word.startswith('"'):
        return yaml.ScalarNode("", json.loads(word), mark, style='"')
    if word not in ("[", "{"):
        return yaml.ScalarNode("", word, mark)
    inside = []
    while (following := next(rest))[0] not in ("]", "}"):
        inside.append(_json_node(following, rest, left))
    if word == "[":
        return yaml.SequenceNode("", inside, mark)
    return yaml.MappingNode("", list(zip(inside[::2], inside[1::2], strict=True)), mark)


def _compose(text: str) -> Any:
    if not text.lstrip().startswith("{"):
        return yaml.compose(text, _Loader)
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        try:
            return yaml.compose(text, _Loader)
        except yaml.YAMLError:
            what = "a file holds one jobspec" if error.msg == "Extra data" else error.msg
            raise ValueError(
                f"line {error.lineno}, column {error.colno}: this is not JSON ({what}); "
                "write it again with `flux run --dry-run`"
            ) from None
    tokens = _json_tokens(text)
    return _json_node(next(tokens), tokens, [2 * MAX_VALUES])


def parse(data: bytes, name: str) -> Field:
    budget = _Budget()

    def field(node: yaml.Node, path: str, line: int, depth: int) -> Field:
        budget.spend(line, depth)  # again, since aliases can make a small file vast
        location = f"{name}, line {line + 1}"
        if isinstance(node, yaml.ScalarNode):
            budget.spend_text(line, node.value)
            unset = node.style is None and node.value in ("", "~", "null")
            return Field(location, path, None if unset else node.value)
        if isinstance(node, yaml.SequenceNode):
            items = [
                field(each, f"{path}[{at}]", each.start_mark.line, depth + 1)
                for at, each in enumerate(node.value)
            ]
            return Field(location, path, items)
        found: dict[str, Field] = {}
        for key, each in node.value:
            at = key.start_mark.line
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"line {at + 1}: a key must be a name")
            shown = shortened(repr(key.value[:61])[1:-1], 60)
            if key.value in found:
                raise ValueError(f"line {at + 1}: `{shown}` is set a second time; keep one")
            found[key.value] = field(each, f"{path}{path and '.'}{shown}", at, depth + 1)
        return Field(location, path, found)

    with plain_yaml.parse_errors(name):
        root = _compose(data.decode())
        return field(root, "", root.start_mark.line, 0)
