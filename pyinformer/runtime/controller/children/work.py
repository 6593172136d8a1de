"""What one reconcile does in one cluster, and what is kept of that for the next."""

from collections.abc import Sequence
from typing import Protocol

from pyinformer.api import Resource
from pyinformer.runtime.cluster.gates import Term
from pyinformer.runtime.controller.children.field_managers import FieldManagers
from pyinformer.runtime.controller.children.fights import Fights
from pyinformer.runtime.controller.services import Services
from pyinformer.runtime.controller.write_log import Applied, Identity, WriteLog


class Progress(Protocol):
    """What the code for children needs of the reconcile that calls it."""

    key: str
    is_clean_up: bool

    def may_follow_a_deletion(self) -> bool: ...

    def requeue_after(self, seconds: float) -> None: ...


class Applier:
    """What the reconciles of one worker loop share in one cluster."""

    def __init__(
        self,
        services: Services,
        owned_kinds: Sequence[type[Resource]] = (),
        anywhere: Sequence[type[Resource]] = (),
    ) -> None:
        self.services = services
        self.owned_kinds = owned_kinds
        self.anywhere = anywhere
        """The owned kinds whose objects may be outside their owner's namespace."""
        self.finalizer = ""
        """An owner of such objects has this finalizer."""
        self.field_managers = FieldManagers(services.cluster.settings.name, services.name)
        self.fights = Fights()
        self.applied: dict[str, Applied] = {}
        """What each key's last reconcile has applied."""


class Work:
    """One reconcile's client, writes and sets in one cluster. It writes only within `terms`.

    `cluster` is the cluster's name, unless it is the key's own.
    """

    witnessed: tuple[str, ...] = ()
    """The UIDs of the owners that are known to have a witness, which `anywhere.py` explains."""

    def __init__(
        self, applier: Applier, key: str, terms: tuple[Term, ...], cluster: str = ""
    ) -> None:
        self.applier = applier
        self.services = services = applier.services
        self.writes = WriteLog(services.informers, applier.applied.pop(key, None), cluster)
        fences = (*services.fences, *[term.fence for term in terms]) if terms else services.fences
        self.client = services.client.with_hooks(observer=self.writes.note, fences=fences)
        self.wanted: dict[Identity, str | None] = {}
        """The children that the reconcile has asked for, each with its field manager."""
        self.sets: dict[tuple[str, str], Resource | None] = {}
        """The sets by owner's UID and field manager. One that was applied whole has its owner."""
        self.live_owners: dict[str, Resource | None] = {}

    def end(self, key: str, is_gone: bool) -> None:
        """Keeps what was applied for the key's next reconcile, unless its object is gone."""
        writes = self.writes
        writes.is_closed = True
        if not is_gone and (writes.applied or writes.previous is not None):
            self.applier.applied[key] = writes.applied

    def warn(self, key: str, about: Resource, reason: str, message: str) -> None:
        self.services.log_for(key).warning("%s", message)
        self.services.recorder.record(about, reason, message, warning=True)
