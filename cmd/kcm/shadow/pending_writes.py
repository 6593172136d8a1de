"""The writes that kcm would make and the live manager has not.

Only a later attempt at the same key confirms or drops a pending write. Time alone never does.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from pyinformer.cli.withheld_writes import WriteDescription, describe
from pyinformer.client import ReadOnlyError
from pyinformer.runtime import Attempt

log = logging.getLogger("pyinformer.kcm.shadow")


@dataclass(slots=True)
class PendingWrite:
    """A write that every attempt at one key has asked for since `since`."""

    controller: str
    again: Callable[[], None] | None
    write: WriteDescription
    since: float
    is_outstanding: bool = False

    def __str__(self) -> str:
        return f"{self.controller} would {self.write}"


@dataclass(slots=True)
class _Refusals:
    """The refused writes of one attempt.

    Only the first becomes pending, since later writes may merely report the first one's failure.
    `earlier` is the key's pending write, and `repeated` is this attempt's refusal of that write.
    """

    earlier: PendingWrite | None
    first: ReadOnlyError | None = None
    repeated: ReadOnlyError | None = None


_refusals: ContextVar[_Refusals | None] = ContextVar("refusals", default=None)


def is_worth_logging(record: logging.LogRecord) -> bool:
    """A log filter. It drops controllers' complaints about the writes that a shadow refuses."""
    if record.name == log.name or record.levelno <= logging.DEBUG:
        return True
    refusals, arguments = _refusals.get(), record.args or ()
    was_refused = refusals is not None and refusals.first is not None
    return not was_refused and not any(isinstance(each, ReadOnlyError) for each in arguments)


class PendingWrites:
    """Holds at most one write for each controller and key, and nothing of an object's contents."""

    def __init__(
        self, outstanding_after: float, fields: Callable[[ReadOnlyError], Awaitable[str]]
    ) -> None:
        self._outstanding_after = outstanding_after
        self._fields = fields
        self._writes: dict[tuple[str, str], PendingWrite] = {}
        self.aliases: dict[str, str] = {}
        """This maps each controller's and task's name to its name in `--controllers`."""

    @property
    def writes(self) -> list[PendingWrite]:
        return list(self._writes.values())

    def note(self, refusal: ReadOnlyError) -> None:
        """Records a refused write. Events are sent outside any attempt, and so do not count."""
        if (refusals := _refusals.get()) is not None:
            refusals.first = refusals.first or refusal
            if refusals.earlier and refusals.earlier.write == describe(refusal):
                refusals.repeated = refusals.repeated or refusal

    def requeue_all(self) -> None:
        """Requeues each pending write's key, since the live manager's write may not trigger it."""
        for pending in self.writes:
            if pending.again is not None:
                pending.again()

    @asynccontextmanager
    async def around(self, attempt: Attempt) -> AsyncIterator[None]:
        """Wraps each attempt, and updates its key's pending write from its refused writes.

        An attempt that fails before any write leaves the pending write as it is.
        """
        began = asyncio.get_running_loop().time()
        refusals = _Refusals(self._writes.get((attempt.controller, attempt.key)))
        token = _refusals.set(refusals)
        try:
            yield
        except Exception as error:
            if refusals.first is None:
                raise
            await self._settle(attempt, refusals, began)
            if attempt.again is None:
                raise
            # The error is swallowed, since `requeue_all` retries the key in place of the backoff.
            log.debug("left for the next round: %s", error)
        else:
            await self._settle(attempt, refusals, began)
        finally:
            _refusals.reset(token)

    async def _settle(self, attempt: Attempt, refusals: _Refusals, began: float) -> None:
        pending, slot = refusals.earlier, (attempt.controller, attempt.key)
        if pending is not None and refusals.repeated is not None:
            if not pending.is_outstanding and began - pending.since >= self._outstanding_after:
                fields = await self._fields(refusals.repeated)
                pending.is_outstanding = True
                log.warning("outstanding: %s%s", pending, fields and f" ({fields})")
            return
        now = asyncio.get_running_loop().time()
        if pending is not None:
            del self._writes[slot]
            if pending.is_outstanding:
                log.info("resolved after %.0f s: %s", now - pending.since, pending)
        if refusals.first is not None:
            alias = self.aliases.get(attempt.controller, attempt.controller)
            self._writes[slot] = PendingWrite(alias, attempt.again, describe(refusals.first), now)
