"""Creates and deletes an owner's pods until there are `spec.replicas` of them."""

from typing import Any, TypeVar, cast

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.metrics import exponential, histogram
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import is_active
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import unless_gone
from kcm_controllers.workloads.pod_writes import create_pods, delete_pods, pod_from_template
from kcm_controllers.workloads.replicas.decisions import (
    Failure,
    Replicated,
    age_ratios,
    in_deletion_order,
    seconds_until_more_available,
    status_of,
)
from pyinformer import Context, Controller, Index
from pyinformer.api import Model
from pyinformer.api.core.v1 import Pod
from pyinformer.client import KubernetesError

R = TypeVar("R", bound=Replicated)

_MAX_PER_SYNC = 500
_AGE_RATIOS = histogram(
    "replicaset_controller_sorting_deletion_age_ratio",
    "The age of a ready pod that scaling down chose, over that of the youngest ready pod.",
    bounds=exponential(0.25, 2, 6),
).labels()


class ReplicasController(Controller[R]):
    def __init__(
        self,
        kind: type[R],
        name: str,
        owners: SelectorIndex[R],
        *indexes: Index[R],
        heeds_deletion_cost: bool,
    ) -> None:
        self._heeds_deletion_cost = heeds_deletion_cost
        super().__init__(
            kind,
            name=name,
            owns=[Pod],
            watches=[orphan_watch(Pod, owners)],
            indexes=[orphan_index(Pod), owners.by_path, *indexes],
        )

    async def reconcile(self, owner: R, ctx: Context) -> None:
        # This is read before any await, so that both counts are of the same moment.
        owned = self.pods_to_count(owner, ctx)
        pods = await claim(ctx, owner, Pod, owner.spec.selector, is_active)
        if pods is None:
            return
        failure = None if owner.metadata.deletion_timestamp else await self._scale(owner, pods, ctx)
        now = ctx.now()
        status, wait = await decide(
            size_of([owner], owned or pods),
            lambda: (
                self.with_counts(status_of(owner, pods, failure, now), owner, owned),
                seconds_until_more_available(owner, pods, now),
            ),
        )
        if wait is not None:
            ctx.requeue_after(wait)
        with unless_gone(owner):
            await ctx.set_status(cast(Any, owner), status)
        if failure:
            raise failure.error

    async def _scale(self, owner: R, pods: list[Pod], ctx: Context) -> Failure | None:
        wanted = owner.spec.replicas or 0
        missing = max(-_MAX_PER_SYNC, min(wanted - len(pods), _MAX_PER_SYNC))
        try:
            if missing < 0:
                related = self.related_pods(owner, ctx)
                size = size_of(pods, related)
                ranked = await decide(
                    size, in_deletion_order, pods, related, ctx.now(), self._heeds_deletion_cost
                )
                for ratio in await decide(size, age_ratios, ranked, -missing, ctx.now()):
                    _AGE_RATIOS.observe(ratio)
                await delete_pods(ctx, owner, ranked[:-missing])
            elif missing > 0 and owner.spec.template:
                await create_pods(
                    ctx, owner, pod_from_template(owner.spec.template, owner), missing
                )
        except KubernetesError as error:
            return Failure("FailedCreate" if missing > 0 else "FailedDelete", error)
        return None

    def pods_to_count(self, owner: R, ctx: Context) -> list[Pod]:
        """Returns the pods for `with_counts`, which may include some that are no longer active."""
        return []

    def with_counts(self, status: Model, owner: R, pods: list[Pod]) -> Model:
        """Adds the counts that only this kind's status has."""
        return status

    def related_pods(self, owner: R, ctx: Context) -> list[Pod]:
        """Returns the whole workload's pods. Scaling down prefers nodes that run many of them."""
        return []
