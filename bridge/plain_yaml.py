"""Reads YAML with every scalar as a string, so that a partition called `no` or `007` survives.

It raises ValueError.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import webencodings
import yaml

from bridge.model.errors import InputError

_NULLS = ("", "~", "null")
_MAX_VALUES = 200_000  # aliases can make a small file vast
_FROM_ODD_TAGS = (LookupError, TypeError, AttributeError)


class Reader:
    def __init__(self) -> None:
        self._count = 0

    def value(self, node: yaml.Node) -> object:
        self._count += 1
        if self._count > _MAX_VALUES:
            raise ValueError(f"line {node.start_mark.line + 1}: its aliases repeat too much")
        if isinstance(node, yaml.ScalarNode):
            unset = node.value.lower() in _NULLS if node.style is None else not node.value.strip()
            return None if unset else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.value(each) for each in node.value]
        found: dict[str, object] = {}
        for key, item in node.value:
            where = f"line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"{where}: a key must be a name")
            if key.value in found:
                raise ValueError(f"{where}: `{key.value[:60]}` is set a second time; keep one")
            found[key.value] = self.value(item)
        return found


def load(text: str) -> object:
    try:
        root = yaml.compose(text, yaml.BaseLoader)
        return Reader().value(root) if root else None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("write YAML or JSON") from None


def decode(data: bytes) -> str:
    """Decodes a file. Removes no-break spaces and trailing tabs, which YAML does not skip."""
    text, _ = webencodings.decode(data, "utf-8", errors="strict")
    lines = (line.rstrip() for line in text.replace("\xa0", " ").splitlines())
    return "".join(f"{line}\n" for line in lines)


@contextmanager
def parse_errors(name: object, kind: type[InputError] = InputError) -> Iterator[None]:
    """Turns a failure to parse a file into an error of that kind."""
    try:
        yield
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise kind(f"{name}, line {line}: this is not UTF-8; save the file as that.") from None
    except ValueError as error:
        raise kind(f"{name}, {error}.") from None
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = "; use spaces, not tabs" if "\\t" in str(error.problem) else ""
        raise kind(f"{name}{where}: this is not YAML: {error.problem}{tabs}.") from None
    except (yaml.YAMLError, RecursionError, *_FROM_ODD_TAGS):
        raise kind(f"{name} is not YAML text. Is it the right file?") from None
