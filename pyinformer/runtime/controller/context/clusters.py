"""How one reconcile reaches other clusters than its own."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pyinformer.runtime.cluster.gates import Permit
from pyinformer.runtime.controller.children.work import Applier, Work
from pyinformer.runtime.controller.errors import ClusterUnavailable


@dataclass
class Links:
    """The other clusters of one controller."""

    names: Collection[str] = ()
    """The clusters that a reconcile would reach if all were available. They come and go."""
    appliers: dict[str, Applier] = field(default_factory=dict)
    are_used: bool = False
    """Whether a reconcile has asked for them, so that their coming and going concerns it."""


class OtherClusters:
    """The clusters that were available for a key when its reconcile first asked.

    `own` is the reconcile's permit. `cancel` is called when a cluster that it uses is lost.
    """

    def __init__(
        self,
        links: Links,
        key: str,
        own: Permit,
        cancel: Callable[[], object] | None,
    ) -> None:
        self.names = list(links.names)
        self.available: dict[str, tuple[Applier, Permit]] = {}
        """Each permit has only the terms that `own` lacks, since those may be ending already."""
        for name, applier in links.appliers.items():
            if (permit := applier.services.gate.permit_for(key)) is not None:
                further = Permit(terms=tuple(t for t in permit.terms if t not in own.terms))
                if not further.is_ending:
                    self.available[name] = applier, further
        self.used: dict[str, tuple[Work, Permit]] = {}
        self.is_meant_for_all = False
        self.missed: str | None = None
        self._current_names = links.names
        self._key = key
        self._own = own
        self._cancel = cancel
        self._finishers: list[Callable[[], None]] = []

    def work_in(self, name: str) -> Work:
        if name not in self.used:
            if name not in self.names and name not in self.available:
                raise KeyError(f"this controller reaches no cluster {name!r}")
            applier, permit = self.available.get(name, (None, None))
            if applier is None or permit is None or permit.is_ending:
                self.missed = name
                raise ClusterUnavailable(name)
            self.used[name] = Work(applier, self._key, self._own.terms + permit.terms, name), permit
            if self._cancel is not None:
                self._finishers.append(permit.begin_work(self._cancel))
        return self.used[name][0]

    def lost(self) -> str | None:
        return next((name for name, (_, permit) in self.used.items() if permit.is_ending), None)

    def check_none_was_missed(self) -> None:
        """A cluster that has been added since the reconcile first asked counts as missed too."""
        meant = self._current_names if self.is_meant_for_all else ()
        if name := self.missed or next((n for n in meant if n not in self.available), None):
            raise ClusterUnavailable(name)

    def release(self) -> None:
        self._cancel = None
        while self._finishers:
            self._finishers.pop()()
