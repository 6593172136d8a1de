"""Reading configuration files, with limits on their size and nesting.

YAML is read so that nothing in the file is silently lost or reinterpreted.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pyinformer._async.followed_files import read_small

_MAX_DEPTH = 10


def refuse_repeats(values: Iterable[Hashable], what: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{what} {value} is given twice")


class _Loader(yaml.BaseLoader):
    """A loader that keeps every scalar as text, so a zone named `no` or `1` stays as written."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        # An alias can stand for far more than the size limit allows.
        if self.check_event(yaml.AliasEvent):
            raise ValueError("YAML aliases are not supported")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        refuse_repeats((str(key.value) for key, _ in node.value), "the key")
        return super().construct_mapping(node, deep)


def _check_size(content: bytes, max_values: int) -> None:
    """Rejects a document with too many values, which libyaml counts faster than it loads them."""
    with suppress(yaml.YAMLError):  # `read_yaml` reports syntax errors.
        events = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        count = depth = 0
        for event in events:
            count += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if count > max_values:
                raise ValueError(f"it has more than {max_values:,} values")
            if depth > _MAX_DEPTH:
                return  # `_Loader` rejects the document at this depth.


def read_yaml(file: Path, max_values: int = 150_000) -> object:
    """Parses a YAML file. An empty file is an empty mapping.

    Raises OSError, or a ValueError whose message is one line.
    """
    _check_size(content := read_small(file), max_values)
    try:
        return yaml.load(content, _Loader) or {}
    except yaml.YAMLError as error:
        raise ValueError(
            " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        ) from None
