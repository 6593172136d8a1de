"""Settings in YAML, read so that nothing in the file is silently lost or reinterpreted."""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from kcm_controllers.common.small_files import read_small

_MOST_DEPTH = 10


def refuse_repeats(values: Iterable[Hashable], what: str) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{what} {value} is given twice")


class _Loader(yaml.BaseLoader):
    """Every scalar is text, so a zone named `no` or `1` stays what was written."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise ValueError(f"it is nested more than {_MOST_DEPTH} deep")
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
    """libyaml counts in a fraction of the time that building the values takes."""
    with suppress(yaml.YAMLError):  # The loader words the error.
        events = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        count = depth = 0
        for event in events:
            count += isinstance(event, yaml.NodeEvent)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if count > max_values:
                raise ValueError(f"it has more than {max_values:,} values")
            if depth > _MOST_DEPTH:
                return  # The loader refuses it at this point.


def read_yaml(file: Path, max_values: int = 150_000) -> object:
    """Raises OSError, or a ValueError of one line. An empty file is an empty mapping."""
    _check_size(content := read_small(file), max_values)
    try:
        return yaml.load(content, _Loader) or {}
    except yaml.YAMLError as error:
        raise ValueError(
            " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        ) from None
