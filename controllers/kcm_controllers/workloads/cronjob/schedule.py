"""The moments at which a schedule fires, in Unix seconds."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from kcm_controllers.common.durations import parse_duration
from kcm_controllers.workloads.cronjob.grammar import plain_expression

_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=([^ ]*) (.*)", re.DOTALL)


@dataclass(frozen=True)
class Interval:
    """`@every`. It counts from the last run, so that late starts do not add up."""

    seconds: int

    def latest(self, last_run: int, now: int) -> int | None:
        return now - (now - last_run) % self.seconds if now >= last_run + self.seconds else None

    def next(self, last_run: int, now: int) -> int | None:
        return (self.latest(last_run, now) or last_run) + self.seconds


@dataclass(frozen=True)
class Calendar:
    """Fires whenever the zone's clocks show a matching time.

    So a time that a clock change skips does not fire, and one that it repeats fires twice.
    """

    expression: str | None
    zone: tzinfo | None
    """None is the process's own."""

    def latest(self, last_run: int, now: int) -> int | None:
        found = self._nearest(now + 1, -1)
        return found if found is not None and found > last_run else None

    def next(self, last_run: int, now: int) -> int | None:
        return self._nearest(max(last_run, now), 1)

    def _nearest(self, moment: int, direction: int) -> int | None:
        # In a repeated hour the clock's order is not that of time, so begin before it, and go on
        # until a reading lies wholly beyond `moment`.
        reading = datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None, fold=0)
        twins = self._moments_of(reading)
        start = reading - direction * timedelta(seconds=max(twins) - min(twins) + 1)
        distances: list[int] = []
        for match in self._readings(start, direction):
            offsets = [(each - moment) * direction for each in self._moments_of(match)]
            distances += [offset for offset in offsets if offset > 0]
            if offsets and min(offsets) > 0:
                break
        return moment + direction * min(distances) if distances else None

    def _readings(self, start: datetime, direction: int) -> Iterator[datetime]:
        """cronsim gets no zone, as it would treat clock changes in Debian's way."""
        if self.expression is not None:
            with suppress(CronSimError):  # The month has no such day.
                yield from CronSim(self.expression, start, reverse=direction < 0)

    def _moments_of(self, reading: datetime) -> list[int]:
        moments = {int(reading.replace(tzinfo=self.zone, fold=f).timestamp()) for f in (0, 1)}
        return [
            moment
            for moment in moments
            if datetime.fromtimestamp(moment, self.zone).replace(tzinfo=None) == reading
        ]


Schedule: TypeAlias = Interval | Calendar


def load_zone(name: str) -> tzinfo | None:
    """This may read a file."""
    if name == "Local":
        return None
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name}") from None


def parse_schedule(text: str, zone: tzinfo | None) -> Schedule:
    """A `TZ=` or `CRON_TZ=` prefix overrides `zone`. Raises ValueError."""
    if prefixed := _ZONE_PREFIX.fullmatch(text):
        zone, text = load_zone(prefixed[1]), prefixed[2].strip()
    if text.startswith("@every "):
        return Interval(max(1, int(parse_duration(text.removeprefix("@every ")))))
    return Calendar(plain_expression(text), zone)
