"""The controllers that kcm has, and choosing among them with `--controllers`."""

import difflib
from collections.abc import Callable
from typing import Any, NamedTuple

from kcm_controllers.identity.serviceaccount import ServiceAccountController
from kcm_controllers.workloads.deployment import DeploymentController
from kcm_controllers.workloads.replicaset import ReplicaSetController
from kcm_controllers.workloads.replicationcontroller import ReplicationControllerController
from pyinformer import Controller


class Entry(NamedTuple):
    """The controller's own `name` is that of its service account, and its Events' source."""

    name: str
    alias: str
    create: Callable[[], Controller[Any]]


CATALOGUE = (
    Entry("deployment-controller", "deployment", DeploymentController),
    Entry("replicaset-controller", "replicaset", ReplicaSetController),
    Entry(
        "replicationcontroller-controller", "replicationcontroller", ReplicationControllerController
    ),
    Entry("serviceaccount-controller", "serviceaccount", ServiceAccountController),
)


def select(words: list[str]) -> list[Entry]:
    """`*` is all, `name` turns one on and `-name` off. The first mention of a controller holds."""
    entries = {name: entry for entry in CATALOGUE for name in (entry.name, entry.alias)}
    wanted: dict[Entry, bool] = {}
    for word in words:
        if word == "*":
            continue
        name = word.removeprefix("-")
        if name not in entries:
            close = difflib.get_close_matches(name, entries, n=1, cutoff=0.7)
            known = ", ".join(entry.alias for entry in CATALOGUE)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {known}"
            raise ValueError(f"kcm has no controller {name!r}; {hint}")
        wanted.setdefault(entries[name], name == word)
    chosen = [entry for entry in CATALOGUE if wanted.get(entry, "*" in words)]
    if not chosen:
        raise ValueError("this selects no controller; for all but one, write '*,-name'")
    return chosen
