"""Reads and writes files of Kubernetes objects."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import yaml

from bridge import plain_yaml
from bridge.model.errors import InputError

Json = dict[str, Any]

MAX_BYTES = 1024 * 1024
_MAX_VALUES = 200_000  # aliases can make a small file vast


class Edit(Protocol):
    def __call__(self, text: str, *, bare: bool) -> object:
        """`bare` is true if the text was not in quotes."""


class _Unquoted(str):
    __slots__ = ()


class _Loader(yaml.SafeLoader):
    def text(self, node: yaml.ScalarNode) -> str:
        return node.value if node.style else _Unquoted(node.value)

    def number(self, node: yaml.ScalarNode) -> object:
        """To kubectl, 1:30:00 is text, and not in base 60."""
        if ":" in node.value:
            return node.value
        return yaml.SafeLoader.yaml_constructors[node.tag](self, node)


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.number)
for _tag in ("str", "timestamp", "binary", "value"):  # JSON has none of the last three
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.text)


class _Dumper(yaml.SafeDumper):
    def text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.text)


def _unchanged(text: str, *, bare: bool) -> str:  # noqa: ARG001
    return text


def _json(value: object, edit: Edit, budget: Iterator[int]) -> object:
    """To Kubernetes, a null is the same as an absent key."""
    if next(budget, None) is None:
        raise ValueError("its aliases repeat too much")
    if isinstance(value, dict):
        pairs = ((str(key), each) for key, each in value.items() if each is not None)
        return {str(edit(key, bare=False)): _json(each, edit, budget) for key, each in pairs}
    if isinstance(value, list | set | tuple):
        return [_json(each, edit, budget) for each in value]
    return edit(str(value), bare=isinstance(value, _Unquoted)) if isinstance(value, str) else value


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
    budget = iter(range(_MAX_VALUES))
    with plain_yaml.parse_errors(name):
        text = plain_yaml.decode(data)
        if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and holds no other
            text = text.replace("\t", " ")
        documents = [_json(each, edit, budget) for each in yaml.load_all(text, _Loader) if each]
    if not (found := list(_objects(documents, name))):
        raise InputError(f"{name} holds no Kubernetes object.")
    return found


def holds_pods(value: object) -> bool:
    if isinstance(value, dict):
        return "containers" in value or any(map(holds_pods, value.values()))
    return isinstance(value, list) and any(map(holds_pods, value))


def write(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
