"""The namespace controller: when it makes a pass, and the deletions of one pass."""

import asyncio
from collections.abc import Sequence
from functools import partial

import anyio

from kcm_controllers.common.live import deletion_of, get_live, retry_live
from kcm_controllers.common.writes import delete
from kcm_controllers.lifecycle.namespace.status import (
    DeletionResult,
    describe_failed_groups,
    status_after,
)
from pyinformer import Client, Context, Controller
from pyinformer.api import DecodeError, PartialObjectMetadata, Resource
from pyinformer.api.core.v1 import Namespace, Pod
from pyinformer.client import ApiError, KubernetesError, ServedKind
from pyinformer.runtime import Pacer
from pyinformer.workqueue import ExponentialRateLimiter

_FINALIZER = "kubernetes"
_MIN_DELAY, _MAX_DELAY = 1.0, 8.0
# These status codes mean that a kind does not support a verb, or is no longer served.
_UNSUPPORTED = (404, 405)


class _NotTerminating(Exception):
    """The server's namespace is not the terminating one that the cache shows."""


class NamespaceController(Controller[Namespace]):
    """Empties terminating namespaces.

    It first waits `grace` seconds, so that every API server has begun to reject new objects there.

    A restore of etcd can bring the namespace back at any moment, with its UID and its content. The
    namespace is therefore read from the server before every delete.
    """

    def __init__(self, *, grace: float = 5) -> None:
        super().__init__(
            Namespace,
            name="namespace-controller",
            when=needs_reconcile,
            workers=10,
            rate_limiter=ExponentialRateLimiter(0.005, 60),
        )
        self._grace = grace
        self._due: dict[str, tuple[object, float]] = {}

    async def reconcile(self, cached: Namespace, ctx: Context) -> None:
        if not _is_terminating(cached):
            self._due.pop(cached.name, None)
            return
        if (overdue := self._seconds_overdue(cached)) < 0:
            ctx.requeue_after(-overdue)
            return
        try:
            namespace = await _confirm_terminating(ctx.client, cached)
            if namespace.spec.finalizers:
                await self._empty(namespace, overdue, ctx)
        except* _NotTerminating:
            ctx.log.debug("the server does not show it as terminating")

    async def deleted(self, key: str, ctx: Context) -> None:
        self._due.pop(key, None)

    def _seconds_overdue(self, namespace: Namespace) -> float:
        now = asyncio.get_running_loop().time()
        deletion, due = self._due.get(namespace.name, (None, 0))
        if deletion != deletion_of(namespace):
            due = now + self._grace
            self._due[namespace.name] = deletion_of(namespace), due
        return now - due

    async def _empty(self, namespace: Namespace, overdue: float, ctx: Context) -> None:
        # A pass makes a request for every kind, so each pass gets its own rate limit.
        found = await delete_content(ctx.client.derive(), namespace)
        try:
            report = partial(_report, found, ctx)
            namespace = (
                await retry_live(ctx.client, namespace, report, _confirm_terminating) or namespace
            )
        except KubernetesError as error:
            # The status is informational, so a webhook that rejects it must not block the deletion.
            ctx.log.warning("cannot write the status: %s", error)
        if found.resources:
            ctx.requeue_after(min(max(overdue / 4, _MIN_DELAY), _MAX_DELAY))
        if failures := list(filter(None, [found.discovery_failure, *found.errors])):
            raise KubernetesError("; ".join(failures))
        if not found.resources:
            await retry_live(ctx.client, namespace, partial(_finalize, ctx), _confirm_terminating)


async def _confirm_terminating(client: Client, namespace: Namespace) -> Namespace:
    """Returns the live namespace, or raises `_NotTerminating`."""
    live = await get_live(client, namespace)
    if live is None or not _is_terminating(live):
        raise _NotTerminating
    return live


async def _report(found: DeletionResult, ctx: Context, namespace: Namespace) -> Namespace:
    return await ctx.set_status(namespace, status_after(namespace.status, found, ctx.now()))


async def _finalize(ctx: Context, namespace: Namespace) -> None:
    if _FINALIZER in namespace.spec.finalizers:
        others = [name for name in namespace.spec.finalizers if name != _FINALIZER]
        finalized = namespace.replace(spec=namespace.spec.replace(finalizers=others))
        await ctx.client.replace(finalized, subresource="finalize")


def _is_terminating(namespace: Namespace | None) -> bool:
    return namespace is not None and namespace.metadata.deletion_timestamp is not None


def needs_reconcile(old: Namespace | None, new: Namespace | None) -> bool:
    """Whether a namespace event needs a reconcile.

    A status update does not, because an error whose text changes each time would bypass the
    backoff.
    """
    if old is not None and new is not None and _is_terminating(old):
        return deletion_of(old) != deletion_of(new) or old.spec != new.spec
    return _is_terminating(old) or _is_terminating(new)


async def delete_content(client: Client, namespace: Namespace) -> DeletionResult:
    """Makes one pass of deleting the namespace's content, and returns what remains.

    Pods are deleted first, so that none keeps running without its network policy or credentials.

    If the pods cannot be listed or deleted at all, the other kinds do not wait for them.
    """
    try:
        discovery = await client.discover()
    except (KubernetesError, DecodeError) as error:
        return DeletionResult(discovery_failure=str(error))
    found = DeletionResult(describe_failed_groups(discovery.failed))
    kinds = [
        each
        for each in discovery.kinds
        if each.preferred and each.resource_type.namespaced and "delete" in each.verbs
    ]
    pods = [each for each in kinds if each.resource_type == Pod.resource_type]
    for stage in pods, [each for each in kinds if each not in pods]:
        async with anyio.create_task_group() as group:
            for served in stage:
                group.start_soon(_empty, client, namespace, served, found)
        if found.resources:
            break
    return found


async def _empty(
    client: Client, namespace: Namespace, served: ServedKind, found: DeletionResult
) -> None:
    kind = PartialObjectMetadata.of(served.resource_type)
    try:
        objects = await _list(client, namespace, kind) if "list" in served.verbs else None
        if objects == []:
            return
        if not ("deletecollection" in served.verbs and await _delete_all(client, namespace, kind)):
            for obj in objects or ():
                await _confirm_terminating(client, namespace)
                await delete(client, obj, propagation="Background")
        if objects is not None:
            async for obj in Pacer().each(await _list(client, namespace, kind) or ()):
                found.note_remaining([obj])
    except (KubernetesError, DecodeError) as error:
        found.errors.append(str(error))


async def _list(
    client: Client, namespace: Namespace, kind: type[Resource]
) -> Sequence[Resource] | None:
    try:
        return await client.list(kind, namespace=namespace.name)
    except ApiError as error:
        if error.code not in _UNSUPPORTED:
            raise
        return None


async def _delete_all(client: Client, namespace: Namespace, kind: type[Resource]) -> bool:
    await _confirm_terminating(client, namespace)
    try:
        await client.delete_collection(kind, namespace=namespace.name, propagation="Background")
    except ApiError as error:
        if error.code not in _UNSUPPORTED:
            raise
        return False
    return True
