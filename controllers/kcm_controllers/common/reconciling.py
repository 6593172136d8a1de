"""Getting to the end of a reconcile, so that the status tells the truth when a write fails."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from pyinformer import Context
from pyinformer.api import Model, Resource
from pyinformer.client import KubernetesError, NotFound


async def despite_errors(*writes: Callable[[], Awaitable[object]]) -> None:
    """Make each write in turn, and then raise the first error."""
    errors = []
    for write in writes:
        try:
            await write()
        except KubernetesError as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def report_status(ctx: Context, owner: Resource, status: Model) -> None:
    """That the owner is gone meanwhile is no failure."""
    with suppress(NotFound):
        await ctx.set_status(owner, status)
