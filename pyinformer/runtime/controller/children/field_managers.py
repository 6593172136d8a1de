"""The names under which a controller applies. Stored objects hold them, so they never change."""

import hashlib

from pyinformer.api import Resource
from pyinformer.runtime.controller.children.managed_fields import entries_of

_MAX_FIELD_MANAGER, _DIGEST_LENGTH = 128, 12


def _at_most(length: int, text: str) -> str:
    if len(text) <= length:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{text[: length - _DIGEST_LENGTH - 1]}~{digest}"


class FieldManagers:
    def __init__(self, manager: str, controller: str) -> None:
        self.plain = f"{manager}/{controller}"
        """The field manager of `ctx.apply`."""
        self._of_manager = f"{manager}/"
        self._of_sets = f"{_at_most(100, self.plain)}/"
        self.creator = f"{_at_most(100, self.plain)}~created"
        """`create_if_absent` applies under this name where it must apply. No controller or set
        has it, so no later apply removes those fields or prunes that child."""

    def of_set(self, name: str) -> str:
        return self._of_sets + _at_most(_MAX_FIELD_MANAGER - len(self._of_sets), name)

    def is_controllers(self, field_manager: str) -> bool:
        return field_manager == self.plain or field_manager.startswith(self._of_sets)

    def has_applied(self, child: Resource) -> bool:
        """Whether `child` is this controller's, and not only another's of the same manager."""
        names = (e.manager for e in entries_of(child) if e.is_apply_of(e.manager))
        return any(name == self.creator or self.is_controllers(name) for name in names)

    def only_applier(self, child: Resource) -> str | None:
        """The field manager by which the whole manager has applied `child`, if there is one."""
        appliers = {e.manager for e in entries_of(child) if e.is_apply_of(e.manager)}
        ours = [each for each in appliers if each.startswith(self._of_manager)]
        return ours[0] if len(ours) == 1 else None
