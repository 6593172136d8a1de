"""Durations as Go writes them, such as `1h30m` or `1.5s`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_MAX_SECONDS = 2**63 / 1e9


def parse_duration(text: str) -> float:
    """Returns the duration in seconds, or raises ValueError."""
    # Terms are matched one at a time, because a single match of 1 MB would hold the GIL.
    seconds, position = 0.0, int(text.startswith(("-", "+")))
    if text[position:] == "0":
        return 0
    while True:
        if not (term := _TERM.match(text, position)):
            raise ValueError(f"{text!r} is not a duration such as 90s or 1h30m")
        seconds, position = seconds + float(term[1]) * _SECONDS[term[2]], term.end()
        if position == len(text):
            break
    if seconds > _MAX_SECONDS:
        raise ValueError(f"the duration {text!r} is longer than 292 years")
    return -seconds if text.startswith("-") else seconds
