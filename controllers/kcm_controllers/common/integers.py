"""Reading the integers in annotations, which have the range of Go's types."""

import re

MAX_INT64 = 2**63 - 1

_INTEGER = re.compile(r"([+-]?)0*([1-9][0-9]{0,18}|0)")


def parse_int(text: str, bits: int = 64) -> int | None:
    """Returns the decimal number in `text`, or None if there is none that fits in `bits` bits."""
    if not (match := _INTEGER.fullmatch(text)):
        return None
    number, limit = int(match[1] + match[2]), 1 << (bits - 1)
    return number if -limit <= number < limit else None
