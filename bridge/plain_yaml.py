"""YAML whose scalars stay text, so that a partition `no` or `007` survives. Raises ValueError."""

import yaml

_NULLS = ("", "~", "null")
_MAX_VALUES = 200_000  # aliases can make a small file vast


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
