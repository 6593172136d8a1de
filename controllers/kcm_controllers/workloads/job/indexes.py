"""Sets of completion indexes, in the text form of a Job's status."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

_TERM = re.compile(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?")


class Indexes:
    """An immutable set of indexes, stored as runs because a Job may have two billion completions.

    There may also be 50,000 runs. Each keeps its text, so that adding an index touches one run.
    """

    def __init__(self) -> None:
        self._starts, self._stops = array("q"), array("q")
        self._terms: list[str] = []
        self._count = 0

    @staticmethod
    def parse(text: str | None, completions: int, known: Iterable["Indexes"] = ()) -> "Indexes":
        """Parses text such as `1,3-5`, dropping malformed terms and out-of-range indexes.

        A set in `known` that has this very text is returned as it is.
        """
        for each in known:
            if each and each._stops[-1] <= completions and str(each) == text:
                return each
        terms = filter(None, map(_TERM.fullmatch, (text or "").split(",")))
        runs = sorted((int(t[1]), min(int(t[2] or t[1]) + 1, completions)) for t in terms)
        return Indexes()._with(run for run in runs if run[0] < run[1])

    def _with(self, runs: Iterable[tuple[int, int]]) -> "Indexes":
        """Each run is a start and a stop, as for `range`."""
        new = Indexes()
        starts, stops, terms = new._starts, new._stops, new._terms = (
            self._starts[:],
            self._stops[:],
            self._terms[:],
        )
        new._count = self._count
        for start, stop in runs:
            touched = slice(bisect_left(stops, start), bisect_right(starts, stop))
            if old := starts[touched]:
                new._count -= sum(stops[touched]) - sum(old)
                start, stop = min(start, old[0]), max(stop, stops[touched.stop - 1])
            new._count += (length := stop - start)
            term = str(start) if length == 1 else f"{start}{',' if length == 2 else '-'}{stop - 1}"
            starts[touched], stops[touched] = array("q", [start]), array("q", [stop])
            terms[touched] = [term]
        return new

    @cached_property
    def _text(self) -> str:
        return ",".join(self._terms)

    def __str__(self) -> str:
        return self._text

    def __len__(self) -> int:
        return self._count

    def __contains__(self, index: int | None) -> bool:
        if index is None:
            return False
        position = bisect_right(self._starts, index)
        return position > 0 and index < self._stops[position - 1]

    def __or__(self, other: "Indexes") -> "Indexes":
        smaller, larger = sorted([self, other], key=lambda each: len(each._terms))
        return (
            larger._with(zip(smaller._starts, smaller._stops, strict=True)) if smaller else larger
        )

    def plus(self, indexes: Iterable[int | None]) -> "Indexes":
        added = sorted(index for index in indexes if index is not None)
        return self._with((index, index + 1) for index in added) if added else self

    def missing(self, completions: int) -> Iterator[int]:
        """The indexes below `completions` that are not in the set, in order."""
        first = 0
        for start, stop in zip(self._starts, self._stops, strict=True):
            yield from range(first, min(start, completions))
            first = stop
        yield from range(first, completions)
