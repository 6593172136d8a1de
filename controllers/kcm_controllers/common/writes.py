"""Writes to the API server, and handling of their errors, that several controllers share."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, cast

from pyinformer import Client, Context
from pyinformer.api import Model, Resource
from pyinformer.client import ApiError, KubernetesError, NotFound

Propagation = Literal["Background", "Foreground", "Orphan"]


def is_gone(error: NotFound, *names: str) -> bool:
    """Whether the 404 is about an object with one of these names.

    Any other 404 comes from a webhook, a proxy or a server that lacks the kind, and proves nothing.
    """
    details = error.status.details
    return details is not None and bool(details.name) and details.name in names


@contextmanager
def unless_gone(obj: Resource) -> Iterator[None]:
    """Ends the block quietly if the server says that `obj` or its namespace does not exist."""
    try:
        yield
    except NotFound as error:
        if not is_gone(error, obj.name, obj.namespace):
            raise


async def delete(
    client: Client,
    obj: Resource,
    version: str | None = None,
    *,
    propagation: Propagation | None = None,
    grace_period_seconds: int | None = None,
) -> bool:
    """Deletes `obj` with its UID, and `version` if one is given, as preconditions.

    Returns False if it was already gone. A `Conflict` is raised and must be retried: it may mean
    that a precondition failed, but a webhook can refuse with 409 too.
    """
    with unless_gone(obj):
        await client.delete(
            type(obj),
            obj.name,
            namespace=obj.namespace,
            uid=obj.uid,
            resource_version=version,
            propagation=propagation,
            grace_period_seconds=grace_period_seconds,
        )
        return True
    return False


def preconditions(obj: Resource, version: str | None = None) -> dict[str, str]:
    """Returns the metadata that makes a patch hold only for this version, or else for this UID."""
    return {"resourceVersion": version} if version else {"uid": obj.uid}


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
    """Writes the owner's status, unless the owner is gone."""
    with unless_gone(owner):
        await ctx.set_status(cast(Any, owner), status)
