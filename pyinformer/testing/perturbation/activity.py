"""How long nothing new has happened in a run, which is how it knows that a step has settled.

Some operators never go quiet: they poll, write heartbeats or count. So whatever has happened
several times in a step is no longer news. Time is counted in ticks, which a busy machine stretches.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from pyinformer.testing.perturbation.journal import Change
from pyinformer.testing.perturbation.objects import Json, Kind, kind_of, name_of
from pyinformer.testing.perturbation.states import WHOLE, Path, fields_of

TICK = 0.05
_CHANGES_THAT_ARE_NEWS, _REQUESTS_THAT_ARE_NEWS = 5, 3


class Activity:
    """The fields in `known_restless` have never come to rest in earlier runs."""

    def __init__(self, known_restless: Collection[tuple[Kind, Path]]) -> None:
        self._known_restless = known_restless
        self._counts = Counter[Hashable]()
        self._in_flight = 0
        self._unchanged = 0.0
        self.elapsed = self.silence = 0.0
        self.news = 0
        self.latest = ""
        self.longest_pause = 0.0
        """This is the longest time after which the operator has still changed something."""
        self.restless: dict[tuple[str, Path], Json] = {}
        """These keys and fields have gone on changing after all else had come to rest."""

    def begin_step(self) -> None:
        self._counts.clear()
        self.elapsed = self._unchanged = 0
        self.stir("the step began")

    def tick(self, is_pause: bool) -> None:
        """`is_pause` is false while the time is known to go into a step or a reconcile."""
        self.elapsed += TICK
        self.silence = 0 if self._in_flight else self.silence + TICK
        self._unchanged = self._unchanged + TICK if is_pause and not self._in_flight else 0

    def stir(self, what: str) -> None:
        self.silence, self.latest = 0, what
        self.news += 1
        self.restless.clear()

    @contextmanager
    def request(self, what: str) -> Iterator[None]:
        if is_news := self._count(what) <= _REQUESTS_THAT_ARE_NEWS:
            self.stir(what)
        self._in_flight += is_news
        try:
            yield
        finally:
            self._in_flight -= is_news

    def note(self, change: Change) -> None:
        obj, kind = change.subject, kind_of(change.subject)
        stem = kind, obj["metadata"].get("generateName") or name_of(obj)
        if change.old is None or change.new is None:
            self._count((stem, change.new is None))
        rounds = min(self._counts[stem, True], self._counts[stem, False])
        if rounds >= _CHANGES_THAT_ARE_NEWS or (kind, (*WHOLE, stem[1])) in self._known_restless:
            changed, is_news = [(*WHOLE, stem[1])], False
        elif change.old is None or change.new is None:
            changed, is_news = [], True
        else:
            old, new = fields_of(change.old), fields_of(change.new)
            changed = [path for path in old.keys() | new.keys() if old.get(path) != new.get(path)]
            fresh = (path for path in changed if (kind, path) not in self._known_restless)
            counts = [self._count((change.key, path)) for path in fresh]
            is_news = any(count <= _CHANGES_THAT_ARE_NEWS for count in counts)
        if is_news:
            self.longest_pause, self._unchanged = max(self.longest_pause, self._unchanged), 0
            self.stir(f"a change of {kind.name} {name_of(obj)}")
        elif self.silence > TICK:
            self.restless |= {(change.key, path): obj for path in changed}

    def _count(self, what: Hashable) -> int:
        self._counts[what] += 1
        return self._counts[what]
