"""Deletes an object at a given time, for the cleaners of bootstrap tokens and of CSRs."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from kcm_controllers.common.live import delete_if
from pyinformer import Context
from pyinformer.api import Resource

T = TypeVar("T", bound=Resource)

# Waits are capped because timers use the monotonic clock, and the wall clock may be reset.
_MAX_WAIT = 3600


def requeue_if_future(moment: datetime, ctx: Context) -> bool:
    """Returns whether `moment` is in the future, and if so requeues the key for that time."""
    if (left := (moment - ctx.now()).total_seconds()) > 0:
        ctx.requeue_after(min(left, _MAX_WAIT))
    return left > 0


async def delete_when_expired(
    obj: T, expiry_of: Callable[[T], datetime | None], ctx: Context
) -> None:
    """Deletes `obj` once the time that `expiry_of` gives for it has passed. None means never."""

    def has_expired(current: T) -> bool:
        if current.metadata.deletion_timestamp or (moment := expiry_of(current)) is None:
            return False
        return not requeue_if_future(moment, ctx)

    if has_expired(obj):
        await delete_if(ctx.client, obj, has_expired)
