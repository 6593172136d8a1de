"""Creates and deletes pods until their number is the one asked for."""

from typing import TypeVar

from kcm_controllers.workloads.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.workloads.pod_writes import create_pods, delete_pods, pod_from_template
from kcm_controllers.workloads.pods import is_active
from kcm_controllers.workloads.replicas import rejections
from kcm_controllers.workloads.replicas.ranking import least_valuable
from kcm_controllers.workloads.replicas.status import (
    Failure,
    Replicated,
    seconds_until_more_available,
    status_of,
)
from pyinformer import Context, Controller, Index
from pyinformer.api import Selector
from pyinformer.api.core.v1 import Pod
from pyinformer.client import KubernetesError, NotFound

R = TypeVar("R", bound=Replicated)

_MOST_PER_SYNC = 500


def _selector(owner: Replicated) -> Selector:
    return Selector(owner.spec.selector or "")


class ReplicasController(Controller[R]):
    def __init__(self, kind: type[R], name: str, *indexes: Index[R]) -> None:
        super().__init__(
            kind,
            name=name,
            owns=[Pod],
            watches=[orphan_watch(Pod, kind, _selector)],
            indexes=[orphan_index(Pod), *indexes],
        )

    async def reconcile(self, owner: R, ctx: Context) -> None:
        pods = await claim(ctx, owner, Pod, _selector(owner), is_active)
        if pods is None:
            return
        failure = None if owner.metadata.deletion_timestamp else await self._scale(owner, pods, ctx)
        now = ctx.now()
        if (wait := seconds_until_more_available(owner, pods, now)) is not None:
            ctx.requeue_after(wait)
        try:
            await ctx.set_status(owner, status_of(owner, pods, failure, now))
        except NotFound:
            return
        if failure:
            raise failure.error

    async def _scale(self, owner: R, pods: list[Pod], ctx: Context) -> Failure | None:
        wanted = owner.spec.replicas or 0
        missing = max(-_MOST_PER_SYNC, min(wanted - len(pods), _MOST_PER_SYNC))
        try:
            if missing < 0:
                ranked = least_valuable(pods, self.related_pods(owner, ctx), ctx.now())
                await delete_pods(ctx, owner, ranked[:-missing])
            elif missing > 0 and owner.spec.template:
                owned = ctx.caches.owned(Pod, owner)
                if wait := rejections.seconds_to_wait(owned, wanted, ctx.now()):
                    ctx.log.info("nodes keep rejecting its pods; the next come in %.0f s", wait)
                    ctx.requeue_after(wait)
                else:
                    pod = pod_from_template(owner.spec.template, owner)
                    await create_pods(ctx, owner, pod, missing)
        except KubernetesError as error:
            return Failure("FailedCreate" if missing > 0 else "FailedDelete", error)
        return None

    def related_pods(self, owner: R, ctx: Context) -> list[Pod]:
        """The pods that count as crowding a node, when it comes to choosing some to delete."""
        return []
