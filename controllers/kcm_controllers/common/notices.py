"""Events that describe a lasting state, recorded when that state begins."""

from collections.abc import Sequence
from typing import NamedTuple

from pyinformer import Context
from pyinformer.api import Resource


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool = True


class Notices:
    def __init__(self) -> None:
        self._standing: dict[str, tuple[Notice, ...]] = {}

    def standing(self, key: str) -> Sequence[Notice]:
        return self._standing.get(key, ())

    def post(self, obj: Resource, notices: Sequence[Notice], ctx: Context, *, wrote: bool) -> None:
        """An object that is in order at first sight had its Events from the previous manager."""
        known = self._standing.get(obj.key, () if wrote else notices)
        self._standing[obj.key] = tuple(notices)
        for notice in notices:
            if notice not in known:
                ctx.event(obj, notice.reason, notice.message, warning=notice.warning)

    def forget(self, key: str) -> None:
        self._standing.pop(key, None)
