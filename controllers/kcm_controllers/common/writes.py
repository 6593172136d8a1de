"""Writes to the API server, and handling of their errors, that several controllers share."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from pyinformer import Client, Context
from pyinformer.api import Model, Resource
from pyinformer.client import ApiError, KubernetesError, NotFound


async def delete_as_read(
    client: Client,
    obj: Resource,
    propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
) -> bool:
    """Deletes `obj` with its UID and resourceVersion as preconditions.

    Returns False if it was already gone. Raises `Conflict` if it has changed or been replaced.
    """
    try:
        await client.delete(
            type(obj),
            obj.name,
            namespace=obj.namespace,
            uid=obj.uid,
            resource_version=obj.resource_version,
            propagation=propagation,
        )
    except NotFound:
        return False
    return True


def namespace_is_terminating(error: KubernetesError) -> bool:
    return isinstance(error, ApiError) and error.has_cause("NamespaceTerminating")


async def despite_errors(*writes: Callable[[], Awaitable[object]]) -> None:
    """Makes every write in turn, then raises the first error.

    A controller uses this to update the status even when an earlier write has failed.
    """
    errors = []
    for write in writes:
        try:
            await write()
        except KubernetesError as error:
            errors.append(error)
    if errors:
        raise errors[0]


async def report_status(ctx: Context, owner: Resource, status: Model) -> None:
    """Writes the owner's status, and ignores `NotFound`."""
    with suppress(NotFound):
        await ctx.set_status(owner, status)
