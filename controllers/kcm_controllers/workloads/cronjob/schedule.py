"""Parsing a CronJob's schedule, and finding the Unix times at which it fires."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from kcm_controllers.common.durations import parse_duration

_DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_NUMBER = re.compile(r"\+?0*([0-9]{1,18})")
_ANY = "*"
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=([^ ]*) (.*)", re.DOTALL)
# CronJobs with one schedule come due together, and then ask the same questions.
_recent_searches = lru_cache(maxsize=64)


class _Field(NamedTuple):
    name: str
    least: int
    most: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of week", 0, 6, "sun mon tue wed thu fri sat"),
)


def plain_expression(text: str) -> str | None:
    """Rewrites a Kubernetes cron expression into one that cronsim reads the same way.

    The result has five fields, each `*` or a list of numbers. It is None if no time can match.

    A day must match both day fields if either is `*`, and otherwise one of them.
    """
    if text.startswith("@") and text not in _DESCRIPTORS:
        raise ValueError(f"unrecognized descriptor: {text}")
    words = _DESCRIPTORS.get(text, text).split()
    if len(words) != len(_FIELDS):
        raise ValueError(f"expected exactly {len(_FIELDS)} fields, found {len(words)}")
    minute, hour, day, month, weekday = map(_plain_field, words, _FIELDS)
    if _ANY not in (day, weekday) and (day or weekday):
        # A day field of only commas is empty, so the other day field decides alone.
        day, weekday = day or _ANY, weekday or _ANY
    fields = minute, hour, day, month, weekday
    return " ".join(fields) if all(fields) else None


def _plain_field(text: str, field: _Field) -> str:
    terms = [_term(term, field) for term in dict.fromkeys(text.split(",")) if term]
    if None in terms:
        return _ANY
    return ",".join(map(str, sorted({value for term in set(terms) for value in term or ()})))


def _term(term: str, field: _Field) -> range | None:
    """Returns the term's values, or None for any. Unlike in other crons, `*/2` is a restriction."""
    span, slash, stride = term.partition("/")
    step = _number(stride, field) if slash else 1
    start, dash, end = span.partition("-")
    if start in ("*", "?"):
        if step == 1:
            return None
        first, last = field.least, field.most
    else:
        first = _value(start, field)
        last = _value(end, field) if dash else field.most if slash else first
    if not (step and field.least <= first <= last <= field.most):
        raise ValueError(f"{term!r} is no {field.name} from {field.least} to {field.most}")
    return range(first, last + 1, step)


def _value(text: str, field: _Field) -> int:
    words = field.words.split()
    return (
        field.least + words.index(text.lower()) if text.lower() in words else _number(text, field)
    )


def _number(text: str, field: _Field) -> int:
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError(f"{text!r} in the {field.name} is not a number")
    return int(match[1])


@dataclass(frozen=True)
class Interval:
    """An `@every` schedule. It counts from the last scheduled time, so it does not drift."""

    seconds: int

    def latest(self, last_run: int, now: int) -> int | None:
        return now - (now - last_run) % self.seconds if now >= last_run + self.seconds else None

    def next(self, last_run: int, now: int) -> int | None:
        return (self.latest(last_run, now) or last_run) + self.seconds

    def fired_over(self, count: int, since: int, due: int) -> bool:
        """Whether it fired over `count` times after `since`, up to its firing at `due`."""
        return due - count * self.seconds > since


@dataclass(frozen=True)
class Calendar:
    """A cron schedule, which fires whenever the local time in `zone` matches.

    A time that a clock change skips does not fire, and one that it repeats fires twice.
    """

    expression: str | None
    zone: tzinfo | None
    """The time zone, or None for the process's local zone."""

    def latest(self, last_run: int, now: int) -> int | None:
        found = self._nearest(now + 1, -1)
        return found if found is not None and found > last_run else None

    def next(self, last_run: int, now: int) -> int | None:
        return self._nearest(max(last_run, now), 1)

    @_recent_searches
    def fired_over(self, count: int, since: int, due: int) -> bool:
        if due - count * 60 <= since:
            return False
        for moments in self._around(due + 1, -1):
            if moments and max(moments) <= since:
                break
            if (count := count - sum(since < each <= due for each in moments)) < 0:
                return True
        return False

    @_recent_searches
    def _nearest(self, moment: int, direction: int) -> int | None:
        distances: list[int] = []
        for moments in self._around(moment, direction):
            offsets = [(each - moment) * direction for each in moments]
            distances += [offset for offset in offsets if offset > 0]
            if offsets and min(offsets) > 0:
                break
        return moment + direction * min(distances) if distances else None

    def _around(self, moment: int, direction: int) -> Iterator[list[int]]:
        """Yields the Unix times of each matching wall-clock time, from `moment` on.

        In a repeated hour, wall-clock order differs from real order. The search therefore starts
        before that hour, and a caller goes on until all the times of a match are beyond its limit.
        """
        wall_time = datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None, fold=0)
        occurrences = self._unix_times(wall_time)
        start = wall_time - direction * timedelta(seconds=max(occurrences) - min(occurrences) + 1)
        return map(self._unix_times, self._wall_times(start, direction))

    def _wall_times(self, start: datetime, direction: int) -> Iterator[datetime]:
        """Yields matching wall-clock times.

        cronsim is given no zone, because it would handle clock changes as Debian's cron does.
        """
        if self.expression is not None:
            with suppress(CronSimError):  # The month has no such day.
                yield from CronSim(self.expression, start, reverse=direction < 0)

    def _unix_times(self, wall_time: datetime) -> list[int]:
        """Returns the Unix times at which the clock shows `wall_time`: none, one or two."""
        # For a time that a clock change skips, the second reading is the earlier one.
        first, second = (
            int(wall_time.replace(tzinfo=self.zone, fold=f).timestamp()) for f in (0, 1)
        )
        return [first] if first == second else [first, second] if first < second else []


Schedule: TypeAlias = Interval | Calendar


def load_zone(name: str) -> tzinfo | None:
    """Returns the named zone, or None for `Local`. It may block on reading a file."""
    if name == "Local":
        return None
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name}") from None


def parse_schedule(text: str, zone: tzinfo | None) -> Schedule:
    """Parses a schedule, or raises ValueError. A `TZ=` or `CRON_TZ=` prefix overrides `zone`."""
    if prefixed := _ZONE_PREFIX.fullmatch(text):
        zone, text = load_zone(prefixed[1]), prefixed[2].strip()
    if text.startswith("@every "):
        return Interval(max(1, int(parse_duration(text.removeprefix("@every ")))))
    return Calendar(plain_expression(text), zone)
