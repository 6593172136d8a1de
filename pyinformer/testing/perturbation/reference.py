"""What the calm runs agree on, and how another run differs from that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pyinformer.testing.perturbation.history import History
from pyinformer.testing.perturbation.objects import Kind, uid_of
from pyinformer.testing.perturbation.states import (
    WHOLE,
    Fields,
    Naming,
    Path,
    State,
    Title,
    fields_of,
    spelled,
)

_LONGEST_VALUE = 120


@dataclass
class Differences:
    lasting: list[str] = field(default_factory=list)
    """No wait can mend these."""
    in_shape: list[str] = field(default_factory=list)
    in_values: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        return [*self.lasting, *self.in_shape, *self.in_values]


class Reference:
    """Each calm run is a list of checkpoints: one before the first step, and one after each.

    A field is masked if two calm runs differ in it at any checkpoint. An entry of `ignore` is a
    kind, or a kind and the start of a path, such as `Web.status.attempts`.
    """

    def __init__(self, runs: Sequence[Sequence[History]], ignore: Sequence[str]) -> None:
        self._runs = runs
        self.naming = Naming([run[-1] for run in runs if len(run) == len(runs[0])])
        self.kinds = self.naming.kinds
        patterns = (re.escape(each).replace(r"\*", ".*") for each in ignore)
        self._ignored = re.compile(rf"(?:{'|'.join(patterns) or '(?!)'})(?:$|[.\[])")
        self._random: set[tuple[Title, Path]] = set()
        """These fields are there in every calm run, with different values."""
        self._unsteady: set[tuple[Title, Path]] = set()
        self._open: set[tuple[Title, Path]] = set()
        """The keys in these maps are left to chance."""
        states = self._states(self.kinds)
        self._unsteady.update(*(state.restless for at in states for state in at))
        restless = set(self._unsteady)
        for first, *others in states:
            for other in others:
                self._learn(first, other)
        self.is_unanimous = self._unsteady == restless
        """Whether the calm runs have the same objects and fields, whatever the values."""
        self._by_kinds = {frozenset(self.kinds): states}
        self._redrawn = {
            (title, path)
            for run in runs
            for before, after in pairwise(run)
            for title, path in self._changes(before, after)
        }

    def _states(self, kinds: set[Kind]) -> list[list[State]]:
        return [
            [self.naming.state_of(run[at], kinds) for run in self._runs if at < len(run)]
            for at in range(len(self._runs[0]))
        ]

    def _learn(self, one: State, other: State) -> None:
        for title in one.counts.keys() | other.counts.keys():
            if one.counts[title] != other.counts[title]:
                self._unsteady.add((title, WHOLE))
            if (title, WHOLE) in self._unsteady:
                continue
            ours, theirs = one.fields[title], other.fields[title]
            for path in ours.keys() | theirs.keys():
                if len(ours.get(path, ())) != len(theirs.get(path, ())):
                    self._unsteady.add((title, path))
                    if path not in ours or path not in theirs:
                        self._open.add((title, _shared(path, ours if path in theirs else theirs)))
                elif ours[path] != theirs[path]:
                    self._random.add((title, path))

    def _is_left_out(self, title: Title, path: Path = WHOLE) -> bool:
        text = title.kind.name if path == WHOLE else f"{title.kind.name}.{spelled(path)}"
        return (
            not self._unsteady.isdisjoint([(title, WHOLE), (title, path)])
            or self._ignored.match(text) is not None
        )

    def differences(self, at: int, history: History, earlier: History | None = None) -> Differences:
        """`at` counts the steps that have been played. `earlier` is the run's last checkpoint."""
        kinds = self.kinds | history.kinds
        if (key := frozenset(kinds)) not in self._by_kinds:
            self._by_kinds[key] = self._states(kinds)
        calm, state = self._by_kinds[key][at], self.naming.state_of(history, kinds)
        found = Differences()
        for title in sorted({*calm[0].counts, *state.counts, *state.deleted, *calm[0].deleted}):
            if self._is_left_out(title):
                continue
            found.lasting += _losses(title, calm, state)
            wanted, count = calm[0].counts[title], state.counts[title]
            if wanted != count:
                found.in_shape.append(_count_differs(title, count, wanted))
            elif count:
                self._compare(title, calm[0].fields[title], state.fields[title], found)
            elif calm[0].deleted[title] and not (state.deleted[title] or calm[0].created[title]):
                found.in_shape.append(f"{title} is still there, and the calm runs deleted it")
        for title, path in self._changes(earlier, history) if earlier else ():
            is_drawn_once = (title, path) in self._random and (title, path) not in self._redrawn
            if is_drawn_once and not self._is_left_out(title, path):
                line = f"{title}: {spelled(path)} got a new random value; the calm runs kept theirs"
                found.lasting.append(line)
        return found

    def _compare(self, title: Title, calm: Fields, fields: Fields, found: Differences) -> None:
        for path in sorted(calm.keys() | fields.keys()):
            wanted, values = calm.get(path, []), fields.get(path, [])
            if wanted == values or self._is_left_out(title, path):
                continue
            if not wanted and (title, _shared(path, calm)) in self._open:
                continue
            line = f"{title}: {spelled(path)} is {_shown(values)}, and calmly {_shown(wanted)}"
            if not (wanted and values):
                part = path[: len(_shared(path, fields if wanted else calm)) + 1]
                state = "absent, and calmly there" if wanted else "there, and calmly absent"
                line = f"{title}: {spelled(part)} is {state}" if 1 < len(part) < len(path) else line
            if len(wanted) != len(values):
                found.in_shape += [line] * (line not in found.in_shape)
            elif (title, path) not in self._random:
                found.in_values.append(line)

    def _changes(self, before: History, after: History) -> Iterator[tuple[Title, Path]]:
        """The settings and the data, such as passwords, that were set before and differ after."""
        titles = self.naming.titles_in(after)
        for key, obj in after.objects.items():
            old = before.objects.get(key)
            if old is not None and old is not obj and uid_of(old) == uid_of(obj):
                ours, theirs = fields_of(obj), fields_of(old)
                for path in ours.keys() & theirs.keys():
                    if path[0] not in ("metadata", "status") and ours[path] != theirs[path]:
                        yield titles[uid_of(obj)], path


def _shared(path: Path, fields: Fields) -> Path:
    """The longest start of the path that some field has too."""
    starts = (path[:length] for length in reversed(range(len(path))))
    return next((start for start in starts if any(p[: len(start)] == start for p in fields)), ())


def _losses(title: Title, calm: Sequence[State], state: State) -> Iterator[str]:
    """A passing object may come and go as often as it likes. One that was kept may not."""
    made, lost = (max(each.created[title] for each in calm), max(c.deleted[title] for c in calm))
    was_there_before = state.deleted[title] > state.created[title] and not lost
    if calm[0].counts[title] or was_there_before:
        if state.deleted[title] > lost:
            yield f"{title} was deleted {_times(state.deleted[title])}, and calmly {_times(lost)}"
        if state.created[title] > made:
            yield f"{title} was made {_times(state.created[title])}, and calmly {_times(made)}"


def _times(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count} times")


def _count_differs(title: Title, count: int, wanted: int) -> str:
    if (count, wanted) == (0, 1):
        return f"{title} is missing"
    if (count, wanted) == (1, 0):
        return f"{title} is there, and calmly is not"
    return f"there are {count} of {title}, and calmly {wanted}"


def _shown(values: Sequence[str]) -> str:
    text = ", ".join(values) or "absent"
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
