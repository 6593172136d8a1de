"""What the StatefulSet controller watches, and the course of one reconcile."""

from functools import partial

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import seconds_until_next_available
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import despite_errors, report_status
from kcm_controllers.workloads.history.revisions import delete_revisions, record
from kcm_controllers.workloads.pod_writes import write_batch
from kcm_controllers.workloads.statefulset import identity, plan, retention
from kcm_controllers.workloads.statefulset.roster import Roster, counted
from kcm_controllers.workloads.statefulset.writes import Writer
from pyinformer import Context, Controller, Watch
from pyinformer.api.apps.v1 import ControllerRevision, StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.runtime import Caches

_OWNERS = SelectorIndex(StatefulSet, lambda stateful_set: stateful_set.spec.selector)


def _sets_using(pvc: PersistentVolumeClaim, caches: Caches) -> list[str]:
    """A claim is named `<template>-<set>-<ordinal>`, and both names may contain dashes."""
    *words, ordinal = pvc.name.split("-")
    if not ordinal.isdigit():
        return []
    keys = (f"{pvc.namespace}/{'-'.join(words[start:])}" for start in range(1, len(words)))
    return [key for key in keys if key in caches[StatefulSet]]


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
                orphan_watch(Pod, _OWNERS),
                orphan_watch(ControllerRevision, _OWNERS),
                Watch(PersistentVolumeClaim, _sets_using, when=_came_went_or_changed_hands),
            ],
            indexes=[orphan_index(Pod), orphan_index(ControllerRevision), _OWNERS.by_path],
        )

    async def reconcile(self, stateful_set: StatefulSet, ctx: Context) -> None:
        selector, is_member = stateful_set.spec.selector, partial(identity.is_member, stateful_set)
        revisions = await claim(ctx, stateful_set, ControllerRevision, selector)
        pods = await claim(ctx, stateful_set, Pod, selector, belongs=is_member)
        if revisions is None or pods is None:
            return
        now, size = ctx.now(), size_of([stateful_set], pods, revisions)
        min_ready = stateful_set.spec.min_ready_seconds
        if wait := await decide(size, seconds_until_next_available, pods, min_ready, now):
            ctx.requeue_after(wait)
        if stateful_set.metadata.deletion_timestamp:
            status = await decide(size, counted, stateful_set, pods, now)
            await report_status(ctx, stateful_set, status)
        elif history := await record(ctx, stateful_set, revisions):
            roster, writer = Roster(stateful_set, pods, history, now), Writer(stateful_set, ctx)

            async def report() -> None:
                status = await decide(size, roster.status, writer.deleted)
                await report_status(ctx, stateful_set, status)

            await despite_errors(
                lambda: _advance(roster, writer, size, ctx),
                report,
                lambda: delete_revisions(ctx, roster.expired_revisions()),
            )


async def _advance(roster: Roster, writer: Writer, size: int, ctx: Context) -> None:
    stateful_set, is_confirmed = roster.stateful_set, False
    size += await decide(size, plan.claims_to_check, roster)
    batches = plan.decide(roster, ctx.caches[PersistentVolumeClaim].get)
    while batch := await decide(size, lambda: next(batches, None)):
        gives_up_claims = any(retention.goes_with_pod(stateful_set, step.pod) for step in batch)
        if gives_up_claims and not is_confirmed:
            is_confirmed = await _is_up_to_date(stateful_set, ctx)
            if not is_confirmed:
                return
        if not await write_batch(partial(writer.take, step) for step in batch):
            return
    if writer.deferred_error:
        raise writer.deferred_error


async def _is_up_to_date(stateful_set: StatefulSet, ctx: Context) -> bool:
    """Data is not given up on the word of a cache: the user may have thought better of it."""
    live = await ctx.client.get(StatefulSet, stateful_set.name, namespace=stateful_set.namespace)
    same_spec = live.metadata.generation == stateful_set.metadata.generation
    return live.uid == stateful_set.uid and same_spec
