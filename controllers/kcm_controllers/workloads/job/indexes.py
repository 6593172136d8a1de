"""Sets of completion indexes, in the text form of a Job's status."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Self

_TERM = re.compile(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?")


class Indexes:
    """A set of indexes, stored as ranges because a Job may have two billion completions."""

    def __init__(self, runs: Iterable[range] = ()) -> None:
        self._runs: list[range] = []
        for run in sorted(filter(None, runs), key=lambda run: run.start):
            if self._runs and run.start <= (last := self._runs[-1]).stop:
                self._runs[-1] = range(last.start, max(last.stop, run.stop))
            else:
                self._runs.append(run)

    @classmethod
    def parse(cls, text: str | None, completions: int) -> Self:
        """Parses text such as `1,3-5`, dropping malformed terms and out-of-range indexes."""
        terms = filter(None, map(_TERM.fullmatch, (text or "").split(",")))
        return cls(range(int(t[1]), min(int(t[2] or t[1]) + 1, completions)) for t in terms)

    def __str__(self) -> str:
        return ",".join(
            f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in self._runs
        )

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def __contains__(self, index: int | None) -> bool:
        if index is None:
            return False
        position = bisect_right(self._runs, index, key=lambda run: run.start)
        return position > 0 and index in self._runs[position - 1]

    def __or__(self, other: "Indexes") -> "Indexes":
        return Indexes([*self._runs, *other._runs])

    def plus(self, indexes: Iterable[int | None]) -> "Indexes":
        return self | Indexes(range(index, index + 1) for index in indexes if index is not None)

    def missing(self, completions: int) -> Iterator[int]:
        """The indexes below `completions` that are not in the set, in order."""
        start = 0
        for run in self._runs:
            yield from range(start, min(run.start, completions))
            start = run.stop
        yield from range(start, completions)
