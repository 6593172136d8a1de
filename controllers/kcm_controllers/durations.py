"""Durations as Go writes them, such as `1h30m` or `1.5s`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_WHOLE = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern})+)")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """The seconds that `text` stands for."""
    if not _WHOLE.fullmatch(text):
        raise ValueError(f"{text!r} is not a duration such as 90s or 1h30m")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _TERM.findall(text))
    if seconds > _LONGEST:
        raise ValueError(f"the duration {text!r} is longer than 292 years")
    return -seconds if text.startswith("-") else seconds
