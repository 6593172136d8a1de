"""All that `pyinformer diff` has found. Its JSON is these structs, so they hold no secret value."""

from typing import Literal

import msgspec

from pyinformer.cli.diff.misfits import Effect

Action = Literal["create", "change", "replace", "delete"]


class Risk(msgspec.Struct, rename="camel"):
    """One way in which a CRD's new schema does not fit stored objects."""

    version: str
    path: str
    effect: Effect
    reason: str
    objects: int = 0
    examples: list[str] = []


class Change(msgspec.Struct, rename="camel"):
    action: Action
    api_version: str
    kind: str
    namespace: str
    name: str
    fields: list[str] = []
    diff: list[str] = []
    restarts_pods: bool = False
    risks: list[Risk] = []
    controller: str = ""
    key: str = ""
    """This is the key whose reconcile makes the change."""


class LeftBehind(msgspec.Struct, rename="camel"):
    """The fields of one child that a predecessor has set, and this operator would leave."""

    kind: str
    namespace: str
    name: str
    manager: str
    fields: list[str]


class Problem(msgspec.Struct, order=True):
    subject: str
    reason: str


class Findings(msgspec.Struct, rename="camel"):
    definitions: list[Change] = []
    changes: list[Change] = []
    left_behind: list[LeftBehind] = []
    skipped: list[Problem] = []
    notes: list[Problem] = []
    errors: list[Problem] = []
    reconciled: int = 0

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else int(bool(self.definitions or self.changes))

    def sort(self) -> None:
        """Reconciles run side by side, but two runs should give the same report."""
        self.changes.sort(key=lambda each: (each.controller, each.key))
        self.left_behind.sort(key=lambda each: (each.namespace, each.name, each.kind))
        self.notes.sort()
        self.errors.sort()
