"""Resource amounts such as `100m` and `1.5Gi`."""

from __future__ import annotations

import math
import re
from enum import Enum
from fractions import Fraction
from functools import lru_cache, total_ordering
from typing import Any

_NANO = 10**9
_MAX_LENGTH = 100
_MAX_EXPONENT = 1000
_MAX_BINARY = (2**63 - 1) * _NANO
_DECIMAL = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SYNTAX = re.compile(
    r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i)|([numkMGTPE]?))", re.ASCII
)


class _Notation(Enum):
    DECIMAL = "decimal"
    BINARY = "binary"
    EXPONENT = "exponent"


def _away_from_zero(amount: Fraction | int) -> int:
    return math.ceil(amount) if amount >= 0 else math.floor(amount)


def _in_units(nanos: int, unit: int) -> int:
    """The amount as a whole number of units, rounded away from zero."""
    return -(-nanos // unit) if nanos >= 0 else nanos // unit


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[int, _Notation]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a quantity has at most {_MAX_LENGTH} characters")
    match = _SYNTAX.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a quantity; examples are '2', '100m', '1.5Gi', '1e3'")
    digits, exponent, binary, decimal = match.groups()
    number = int(digits) if digits.isdigit() else Fraction(digits)
    if binary:
        nanos = _away_from_zero(number * 1024 ** _BINARY.index(binary) * _NANO)
        return max(-_MAX_BINARY, min(nanos, _MAX_BINARY)), _Notation.BINARY
    if exponent is None:
        return _away_from_zero(number * 1000 ** _DECIMAL.index(decimal)), _Notation.DECIMAL
    if abs(int(exponent)) > _MAX_EXPONENT:
        raise ValueError(f"the exponent of {text!r} is beyond {_MAX_EXPONENT}")
    return _away_from_zero(number * Fraction(10) ** (int(exponent) + 9)), _Notation.EXPONENT


def _factor_out(number: int, base: int, most: int) -> tuple[int, int]:
    """Divide `number` by `base` for as long as it stays whole; also return how often."""
    times = 0
    while times < most and number % base == 0:
        number //= base
        times += 1
    return number, times


@total_ordering
class Quantity:
    """An exact, immutable amount. Equal amounts are equal however they are written.

    As on the server, precision ends at `1n` and anything finer is rounded away from zero.
    `str()` gives the server's canonical text. A result keeps the notation of its left operand,
    unless that is zero.
    """

    __slots__ = ("_nanos", "_notation")

    def __init__(self, amount: str | int | float = 0) -> None:
        self._nanos, self._notation = _parse(str(amount))

    def _with(self, nanos: int, other: Quantity | None = None) -> Quantity:
        result = object.__new__(Quantity)
        result._nanos = nanos
        result._notation = self._notation if self._nanos or other is None else other._notation
        return result

    @property
    def value(self) -> int:
        """Whole units, rounded away from zero."""
        return _in_units(self._nanos, _NANO)

    @property
    def milli_value(self) -> int:
        """Thousandths of a unit, rounded away from zero."""
        return _in_units(self._nanos, _NANO // 1000)

    def as_fraction(self) -> Fraction:
        """The exact amount."""
        return Fraction(self._nanos, _NANO)

    def __str__(self) -> str:
        if not self._nanos:
            return "0"
        units, rest = divmod(self._nanos, _NANO)
        if self._notation is _Notation.BINARY and not rest and abs(units) >= 1024:
            digits, step = _factor_out(units, 1024, len(_BINARY) - 1)
            return f"{digits}{_BINARY[step]}"
        if self._notation is _Notation.EXPONENT:
            digits, step = _factor_out(self._nanos, 1000, _MAX_EXPONENT)
            return f"{digits}e{3 * step - 9}" if step != 3 else str(digits)
        digits, step = _factor_out(self._nanos, 1000, len(_DECIMAL) - 1)
        return f"{digits}{_DECIMAL[step]}"

    def __repr__(self) -> str:
        return f"Quantity('{self}')"

    def __add__(self, other: Quantity) -> Quantity:
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._with(self._nanos + other._nanos, other)

    def __sub__(self, other: Quantity) -> Quantity:
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._with(self._nanos - other._nanos, other)

    def __mul__(self, factor: int | Fraction) -> Quantity:
        if not isinstance(factor, int | Fraction):
            return NotImplemented
        return self._with(_away_from_zero(self._nanos * factor))

    __rmul__ = __mul__

    def __neg__(self) -> Quantity:
        return self._with(-self._nanos)

    def __bool__(self) -> bool:
        return self._nanos != 0

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._nanos == other._nanos

    def __lt__(self, other: Quantity) -> bool:
        if not isinstance(other, Quantity):
            return NotImplemented
        return self._nanos < other._nanos

    def __hash__(self) -> int:
        return hash(self._nanos)
