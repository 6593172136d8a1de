"""Recording an Event once when an object enters a state, and not at every reconcile."""

from collections.abc import Sequence
from typing import NamedTuple

from pyinformer import Context
from pyinformer.api import Resource


class Notice(NamedTuple):
    """The content of an Event that describes a lasting state."""

    reason: str
    message: str
    warning: bool = True


class Notices:
    """Remembers the notices that currently apply to each object, by key."""

    def __init__(self) -> None:
        self._standing: dict[str, tuple[Notice, ...]] = {}

    def standing(self, key: str) -> Sequence[Notice]:
        return self._standing.get(key, ())

    def post(self, obj: Resource, notices: Sequence[Notice], ctx: Context, *, wrote: bool) -> None:
        """Records an Event for each notice that did not apply at the previous call.

        The first call for an object records nothing unless the reconcile `wrote` something, because
        the previous controller manager has already recorded those Events.
        """
        known = self._standing.get(obj.key, () if wrote else notices)
        self._standing[obj.key] = tuple(notices)
        for notice in notices:
            if notice not in known:
                ctx.event(obj, notice.reason, notice.message, warning=notice.warning)

    def forget(self, key: str) -> None:
        self._standing.pop(key, None)
