"""What has become of the objects in one run."""

from dataclasses import dataclass, field, replace

from pyinformer.testing.perturbation.journal import Change
from pyinformer.testing.perturbation.objects import Json, Kind, namespace_of, uid_of


@dataclass
class History:
    """The objects are those that have changed in the run, by their keys in etcd."""

    namespace: str
    objects: dict[str, Json] = field(default_factory=dict)
    first_changes: dict[str, Change] = field(default_factory=dict)
    seen: dict[str, Json] = field(default_factory=dict)
    """Every object that there has been, by its UID, in the order of their appearance."""
    created: list[Json] = field(default_factory=list)
    deleted: list[Json] = field(default_factory=list)
    installed: frozenset[str] = frozenset()
    """The keys outside the namespace that changed while the operator was starting."""
    kinds: set[Kind] = field(default_factory=set)
    """The kinds that the operator or a step has written."""
    restored: frozenset[str] | None = None
    """After a restore, these are the UIDs that it has brought back. Others may come and go, since
    no cache can be replaced at once."""
    restless: list[tuple[Json, tuple[str, ...]]] = field(default_factory=list)

    def note(self, change: Change) -> None:
        self.first_changes.setdefault(change.key, change)
        if change.key in self.installed:
            return
        self.seen.setdefault(uid_of(change.subject), change.subject)
        if change.new is None:
            self.objects.pop(change.key, None)
            uid = uid_of(change.subject)
            if self.restored is None or uid in self.restored or not self._forget(uid):
                self.deleted.append(change.subject)
        else:
            self.objects[change.key] = change.new
            if change.old_bytes is None:
                self.created.append(change.new)

    def _forget(self, uid: str) -> bool:
        """Returns whether the object was made in this run."""
        before, self.created = self.created, [obj for obj in self.created if uid_of(obj) != uid]
        return len(before) > len(self.created)

    def after_start(self) -> "History":
        """What an operator does elsewhere at its start stays for all runs, and is not compared."""
        here = {
            key: change
            for key, change in self.first_changes.items()
            if namespace_of(change.subject) == self.namespace
        }
        objects = {key: obj for key, obj in self.objects.items() if key in here}
        seen = {uid_of(obj): obj for obj in objects.values()}
        installed = frozenset(self.first_changes.keys() - here.keys())
        return History(self.namespace, objects, here, seen, installed=installed)

    def copy(self) -> "History":
        return replace(
            self,
            objects=dict(self.objects),
            first_changes=dict(self.first_changes),
            seen=dict(self.seen),
            created=list(self.created),
            deleted=list(self.deleted),
            kinds=set(self.kinds),
        )
