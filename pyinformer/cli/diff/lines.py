"""The lines of the diff between two states of an object."""

import difflib
import re
import uuid
from functools import cache, partial
from typing import Any

import yaml

from pyinformer.cli.diff.secret_fields import HIDDEN, Json
from pyinformer.cli.diff.secret_values import SecretValues

_MARK = f"hidden{uuid.uuid4().hex}"
_MARKS = re.compile(rf"{_MARK}\d+x")


def diff_lines(old: Json | None, new: Json | None, secrets: SecretValues) -> list[str]:
    """Secret values go before YAML can quote or split them.

    Each leaves a numbered mark for a while, so that a change from one to another still shows.
    """
    numbers: dict[str, int] = {}

    def mark(secret: str) -> str:
        return f"{_MARK}{numbers.setdefault(secret, len(numbers))}x"

    without = cache(partial(secrets.without, mask=mark))

    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {marked(key): marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(marked, value))
        text = without(str(value))
        return value if text == str(value) else text

    lines = list(difflib.unified_diff(_as_lines(marked(old)), _as_lines(marked(new)), lineterm=""))
    return [_MARKS.sub(HIDDEN, line) for line in lines[2:]]


class _Dumper(yaml.CSafeDumper):
    """It writes a text of several lines as such, so that the diff shows the line that changes."""

    def text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.text)


def _as_lines(obj: Json | None) -> list[str]:
    if obj is None:
        return []
    return yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=2**30).split("\n")[:-1]
