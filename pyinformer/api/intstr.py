"""Fields that hold a count or a percentage, such as `maxSurge`."""

import re

_PERCENT = re.compile(r"[+-]?\d{1,18}%", re.ASCII)


def resolve_percent(value: int | str, total: int, *, round_up: bool) -> int:
    """Return `value` itself if it is a count, or that share of `total` if it is like `"25%"`."""
    if isinstance(value, int):
        return value
    if not _PERCENT.fullmatch(value):
        raise ValueError(f"{value!r} is neither an integer nor a percentage such as '25%'")
    hundredths = int(value[:-1]) * total
    return -(-hundredths // 100) if round_up else hundredths // 100
