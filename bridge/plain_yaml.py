"""Reads YAML with every scalar as a string, so that a partition called `no` or `007` survives.

It raises ValueError.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import webencodings
import yaml

from bridge.model.errors import InputError

_NULLS = ("", "~", "null")
# Aliases can make a small file vast, so these count what each one stands for.
MAX_VALUES = 200_000
MAX_TEXT = 4 * 1024 * 1024
MAX_DEPTH = 100
TOO_DEEP = f"it is over {MAX_DEPTH} levels deep"
TOO_LARGE = (
    f"it has over {MAX_VALUES} values or {MAX_TEXT // 2**20} MiB of text, "
    "or its aliases repeat too much"
)
NO_BREAK_SPACE = "replace each no-break space with a space, or put the text in quotes"
# libyaml compares each such directive with all others, and copies its text for each use.
_TAG_DIRECTIVE = re.compile(r"(?<![^\r\n\x85\u2028\u2029\ufeff])%TAG[ \t]")
_FROM_ODD_TAGS = (LookupError, TypeError, AttributeError)


def check_size(text: str) -> None:
    """Call it before composing. It stops at the first limit, and builds nothing."""
    if directive := _TAG_DIRECTIVE.search(text):
        line = text.count("\n", 0, directive.start()) + 1
        raise ValueError(f"line {line}: remove the %TAG directive, and write its tags in full")
    values = letters = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    # For each open list or mapping: its anchor, and the two counts where it began.
    levels: list[tuple[str | None, int, int]] = []
    event: Any
    for event in yaml.parse(text, yaml.CBaseLoader):
        if (kind := type(event)) is yaml.ScalarEvent:
            values, letters = values + 1, letters + len(event.value)
            anchors[event.anchor] = 1, len(event.value)
        elif kind is yaml.AliasEvent:
            more = anchors.get(event.anchor, (0, 0))  # the composer reports an unknown one
            values, letters = values + more[0], letters + more[1]
        elif issubclass(kind, yaml.CollectionStartEvent):
            levels.append((event.anchor, values, letters))
            anchors[event.anchor], values = (MAX_VALUES, 0), values + 1  # were it to hold itself
            if len(levels) > MAX_DEPTH:
                raise ValueError(f"{_line(event)}: {TOO_DEEP}")
        elif issubclass(kind, yaml.CollectionEndEvent):
            anchor, *before = levels.pop()
            anchors[anchor] = values - before[0], letters - before[1]
        if values > MAX_VALUES or letters > MAX_TEXT:
            raise ValueError(f"{_line(event)}: {TOO_LARGE}")


def _line(part: Any) -> str:
    return f"line {part.start_mark.line + 1}"


def compose(text: str) -> yaml.Node | None:
    """With libyaml, which takes the same tabs as kubectl does."""
    check_size(text)
    root: yaml.Node | None = yaml.compose(text, yaml.CBaseLoader)
    return root


def value(node: yaml.Node) -> object:
    if isinstance(node, yaml.ScalarNode):
        unset = not node.value.strip() if node.style else node.value.lower() in _NULLS
        return None if unset else node.value
    if isinstance(node, yaml.SequenceNode):
        return [*map(value, node.value)]
    found: dict[str, object] = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"{_line(key)}: a key must be a name")
        if key.value in found:
            raise ValueError(f"{_line(key)}: `{key.value[:60]}` is set a second time; keep one")
        found[key.value] = value(item)
    return found


def load(text: str) -> object:
    try:
        return value(root) if (root := compose(text)) else None
    except (yaml.YAMLError, UnicodeError):
        raise ValueError("write YAML or JSON") from None


def decode(data: bytes) -> str:
    return webencodings.decode(data, "utf-8", errors="strict")[0]


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    """libyaml does not say which character it could not take."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    marks = filter(None, (error.problem_mark, error.context_mark))
    near = [line for mark in marks for line in lines[mark.line : mark.line + 1]]
    above = lines[: error.problem_mark.line] if error.problem_mark else ()
    if any("\xa0" in line for line in near) or any(":\xa0" in line for line in above):
        return f"; {NO_BREAK_SPACE}"
    if any(line.startswith("```") for line in near):
        return "; remove the Markdown fence"
    has_tab = "\\t" in str(error.problem) or any(re.match(r"[ -]*\t", line) for line in near)
    return "; use spaces, not tabs" if has_tab else ""


@contextmanager
def parse_errors(
    name: object, kind: type[InputError] = InputError, data: bytes = b""
) -> Iterator[None]:
    """Turns a failure to parse a file into an error of that kind. `data` is its content."""
    try:
        yield
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise kind(f"{name}, line {line}: this is not UTF-8; save the file as that.") from None
    except ValueError as error:
        raise kind(f"{name}, {error}.") from None
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _hint(error, decode(data))
        raise kind(f"{name}{where}: this is not YAML: {error.problem}{hint}.") from None
    except yaml.reader.ReaderError as error:
        line = decode(data).encode().count(b"\n", 0, error.position) + 1
        where = f", line {line}" if data else ""
        fix = "Is it the right file? If so, remove its control character"
        raise kind(f"{name}{where}: this is not YAML text. {fix}.") from None
    except (yaml.YAMLError, RecursionError, *_FROM_ODD_TAGS):
        raise kind(f"{name} is not YAML text. Is it the right file?") from None
