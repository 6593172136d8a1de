"""`--config FILE`: the flags as a YAML mapping, each under its name without the dashes."""

import argparse
import difflib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kcm.options.flag_types import Integer
from kcm_controllers.common.files import read_yaml

_MAX_VALUES = 10_000
_ONLY_FLAGS = ("config", "help", "version")


def _texts(key: str, value: object, action: argparse.Action) -> list[str]:
    """Returns a YAML value as its flag's values: `a,b` for a list, and `a=1` for a pair."""
    if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        pairs = [f"{name}={each}" for name, each in value.items()]
        if pairs and isinstance(action, argparse._ExtendAction):
            return pairs  # A name or a value may hold commas.
        value = pairs
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ",".join(value)
    if not isinstance(value, str):
        raise ValueError(f"{key} must be a value, a list of values or a mapping of them")
    if isinstance(action.type, Integer):
        with suppress(ValueError):
            return [str(int(value))]  # Only on the command line does a leading zero mean octal.
    return [value]


def arguments_in(file: Path, flags: Mapping[str, argparse.Action]) -> dict[str, list[str]]:
    """The values of each flag that the file sets. Raises ValueError."""
    keys = {flag[2:] for flag in flags if flag.startswith("--")}.difference(_ONLY_FLAGS)
    try:
        if not isinstance(settings := read_yaml(file, _MAX_VALUES), dict):
            raise ValueError("it must be a mapping of flag names to values")
        for key in settings:
            if key not in keys:
                close = difflib.get_close_matches(key.lower(), keys, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"unknown key {key!r}{hint}")
        return {
            f"--{key}": _texts(key, value, flags[f"--{key}"]) for key, value in settings.items()
        }
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
