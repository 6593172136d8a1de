"""What the StatefulSet controller watches, and the course of one reconcile."""

from datetime import timedelta
from functools import partial

from kcm_controllers.workloads.backoff import Backoff
from kcm_controllers.workloads.history.revisions import delete_revisions, record, selector_of
from kcm_controllers.workloads.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.workloads.pod_writes import slow_start
from kcm_controllers.workloads.pods import seconds_until_next_available, was_rejected
from kcm_controllers.workloads.reconciling import despite_errors, report_status
from kcm_controllers.workloads.statefulset import identity, retention
from kcm_controllers.workloads.statefulset.plan import decide
from kcm_controllers.workloads.statefulset.roster import Roster, counted
from kcm_controllers.workloads.statefulset.writes import Writer
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api.apps.v1 import ControllerRevision, StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches

_BY_CLAIM_STEM = "by-claim-stem"


def _claim_stems(stateful_set: StatefulSet) -> list[str]:
    return [f"{stateful_set.namespace}/{s}" for s in identity.claim_stems(stateful_set).values()]


def _sets_using(pvc: PersistentVolumeClaim, caches: Caches) -> list[str]:
    stem = pvc.key.rpartition("-")[0]
    return [each.key for each in caches[StatefulSet].by_index(_BY_CLAIM_STEM, stem)]


def _came_went_or_changed_hands(
    old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
) -> bool:
    return not old or not new or old.metadata.owner_references != new.metadata.owner_references


class StatefulSetController(Controller[StatefulSet]):
    def __init__(self) -> None:
        super().__init__(
            StatefulSet,
            name="statefulset-controller",
            owns=[Pod, ControllerRevision],
            watches=[
                orphan_watch(Pod, StatefulSet, selector_of),
                orphan_watch(ControllerRevision, StatefulSet, selector_of),
                Watch(PersistentVolumeClaim, _sets_using, when=_came_went_or_changed_hands),
            ],
            indexes=[
                orphan_index(Pod),
                orphan_index(ControllerRevision),
                Index(StatefulSet, _BY_CLAIM_STEM, _claim_stems),
            ],
        )
        self._backoff = Backoff(longest=timedelta(minutes=5))

    async def reconcile(self, stateful_set: StatefulSet, ctx: Context) -> None:
        selector, is_member = selector_of(stateful_set), partial(identity.is_member, stateful_set)
        revisions = await claim(ctx, stateful_set, ControllerRevision, selector)
        pods = await claim(ctx, stateful_set, Pod, selector, belongs=is_member)
        if revisions is None or pods is None:
            return
        now = ctx.now()
        if wait := seconds_until_next_available(pods, stateful_set.spec.min_ready_seconds, now):
            ctx.requeue_after(wait)
        if stateful_set.metadata.deletion_timestamp:
            await report_status(ctx, stateful_set, counted(stateful_set, pods, now))
        elif history := await record(ctx, stateful_set, revisions):
            roster, writer = Roster(stateful_set, pods, history, now), Writer(stateful_set, ctx)
            await despite_errors(
                lambda: self._advance(roster, writer, ctx),
                lambda: report_status(ctx, stateful_set, roster.status(writer.deleted)),
                lambda: delete_revisions(ctx, roster.expired_revisions()),
            )

    async def _advance(self, roster: Roster, writer: Writer, ctx: Context) -> None:
        stateful_set = roster.stateful_set
        held = self._backoff.held(stateful_set, roster.now)
        rejected = {pod.name for pod in roster.members if was_rejected(pod)}
        for name in rejected & held.keys():
            ctx.requeue_after(held[name])
        stages = decide(roster, ctx.caches[PersistentVolumeClaim].get, held)
        pods = (step.pod for stage in stages for step in stage)
        gives_up_claims = any(retention.goes_with_pod(stateful_set, pod) for pod in pods)
        if gives_up_claims and not await _is_up_to_date(stateful_set, ctx):
            return
        try:
            for stage in stages:
                if not await slow_start(partial(writer.take, step) for step in stage):
                    return
        finally:
            self._backoff.note(stateful_set, rejected & writer.deleted, roster.now)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._backoff.forget(key)


async def _is_up_to_date(stateful_set: StatefulSet, ctx: Context) -> bool:
    """Data is not given up on the word of a cache: the user may have thought better of it."""
    live = await ctx.client.get(StatefulSet, stateful_set.name, namespace=stateful_set.namespace)
    same_spec = live.metadata.generation == stateful_set.metadata.generation
    return live.uid == stateful_set.uid and same_spec
