"""Takes a deleted namespace from Terminating to gone."""

import asyncio
from contextlib import suppress

from kcm_controllers.lifecycle.namespace.content import delete_content
from kcm_controllers.lifecycle.namespace.status import status_after
from pyinformer import Context, Controller
from pyinformer.api.core.v1 import Namespace
from pyinformer.client import Conflict, KubernetesError, NotFound
from pyinformer.workqueue import ExponentialRateLimiter

_FINALIZER = "kubernetes"
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 8.0


class NamespaceController(Controller[Namespace]):
    """It first waits `grace` seconds, for every API server to start refusing new objects there."""

    def __init__(self, *, grace: float = 5) -> None:
        super().__init__(
            Namespace,
            name="namespace-controller",
            when=calls_for_a_pass,
            workers=10,
            rate_limiter=ExponentialRateLimiter(0.005, 60),
        )
        self._grace = grace
        self._due: dict[str, tuple[str, float]] = {}

    async def reconcile(self, cached: Namespace, ctx: Context) -> None:
        if not _is_terminating(cached):
            self._due.pop(cached.name, None)
            return
        if (overdue := self._seconds_overdue(cached)) < 0:
            ctx.requeue_after(-overdue)
            return
        with suppress(NotFound):
            # The name may have gone to a new namespace that the cache has yet to hear of.
            namespace = await ctx.client.get(Namespace, cached.name)
            if namespace.uid == cached.uid and namespace.spec.finalizers:
                await self._empty(namespace, overdue, ctx)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._due.pop(key, None)

    def _seconds_overdue(self, namespace: Namespace) -> float:
        now = asyncio.get_running_loop().time()
        uid, due = self._due.get(namespace.name, ("", 0))
        if uid != namespace.uid:
            due = now + self._grace
            self._due[namespace.name] = namespace.uid, due
        return now - due

    async def _empty(self, namespace: Namespace, overdue: float, ctx: Context) -> None:
        # A pass takes a request for each kind, so each has a rate limit of its own.
        found = await delete_content(ctx.client.derive(), namespace.name)
        status = status_after(namespace.status, found, ctx.now())
        try:
            namespace = await ctx.set_status(namespace, status)
        except (Conflict, NotFound):
            raise
        except KubernetesError as error:
            # The status only reports, so a webhook that refuses it does not keep the namespace.
            ctx.log.warning("cannot write the status: %s", error)
        if found.resources:
            ctx.requeue_after(min(max(overdue / 4, _SHORTEST_WAIT), _LONGEST_WAIT))
        if failures := list(filter(None, [found.discovery_failure, *found.errors])):
            raise KubernetesError("; ".join(failures))
        if not found.resources and _FINALIZER in namespace.spec.finalizers:
            others = [name for name in namespace.spec.finalizers if name != _FINALIZER]
            finalized = namespace.replace(spec=namespace.spec.replace(finalizers=others))
            await ctx.client.replace(finalized, subresource="finalize")


def _is_terminating(namespace: Namespace | None) -> bool:
    return namespace is not None and namespace.metadata.deletion_timestamp is not None


def calls_for_a_pass(old: Namespace | None, new: Namespace | None) -> bool:
    """A new status does not: an error that is worded anew each time would escape the backoff."""
    if old is not None and new is not None and _is_terminating(old):
        return old.uid != new.uid or old.spec != new.spec
    return _is_terminating(old) or _is_terminating(new)
