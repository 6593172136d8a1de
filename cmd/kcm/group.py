"""The controllers that run under one Lease."""

from dataclasses import dataclass, field

from kcm.catalogue.entry import Entry
from kcm.releases.gates import Features
from pyinformer import Manager


@dataclass
class Group:
    """kcm has one group, and with leader migration a second."""

    manager: Manager
    entries: list[Entry] = field(default_factory=list)
    """The controllers that have been added to the manager."""
    features: Features | None = None
    """What they behave as. It is known once the server has answered."""

    def running(self) -> list[Entry]:
        """This may be called from any thread."""
        return self.entries.copy() if self.manager.is_leader else []
