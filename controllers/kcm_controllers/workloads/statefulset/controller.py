"""The StatefulSet controller: what it watches, and the writes that carry out its plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import get_live, retry_live
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import seconds_until_next_available
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import (
    delete,
    despite_errors,
    namespace_is_terminating,
    report_status,
)
from kcm_controllers.workloads.history.revisions import OWNED_REVISIONS, delete_revisions, record
from kcm_controllers.workloads.pod_writes import write_batch
from kcm_controllers.workloads.statefulset import identity, plan, retention
from kcm_controllers.workloads.statefulset.metrics import AvailabilityGauges
from kcm_controllers.workloads.statefulset.plan import Step
from kcm_controllers.workloads.statefulset.state import StatefulSetState, counted
from pyinformer import Context, Controller, Watch
from pyinformer.api.apps.v1 import ControllerRevision, StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.client import AlreadyExists, Conflict, KubernetesError, NotFound
from pyinformer.runtime import Caches

_OWNERS = SelectorIndex(StatefulSet, lambda stateful_set: stateful_set.spec.selector)


def _sets_using(pvc: PersistentVolumeClaim, caches: Caches) -> list[str]:
    """Returns the keys of the StatefulSets that may use this claim.

    A claim is named `<template>-<set>-<ordinal>` and both names may contain dashes, so every split
    is tried.
    """
    *words, ordinal = pvc.name.split("-")
    if not ordinal.isdigit():
        return []
    keys = (f"{pvc.namespace}/{'-'.join(words[start:])}" for start in range(1, len(words)))
    return [key for key in keys if key in caches[StatefulSet]]


def _added_deleted_or_owner_changed(
    old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
) -> bool:
    return not old or not new or old.metadata.owner_references != new.metadata.owner_references


class StatefulSetController(Controller[StatefulSet]):
    def __init__(
        self, *, heeds_max_unavailable: bool = False, matches_loosely: bool = True
    ) -> None:
        self.gauges = AvailabilityGauges()
        self._heeds_max_unavailable = heeds_max_unavailable
        self._matches_loosely = matches_loosely
        super().__init__(
            StatefulSet,
            name="statefulset-controller",
            owns=[Pod, OWNED_REVISIONS],
            watches=[
                orphan_watch(Pod, _OWNERS),
                orphan_watch(ControllerRevision, _OWNERS),
                Watch(PersistentVolumeClaim, _sets_using, when=_added_deleted_or_owner_changed),
            ],
            indexes=[orphan_index(Pod), orphan_index(ControllerRevision), _OWNERS.by_path],
        )

    async def deleted(self, key: str, ctx: Context) -> None:
        self.gauges.forget(key)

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
        elif history := await record(ctx, stateful_set, revisions, self._matches_loosely):
            state = StatefulSetState(stateful_set, pods, history, now, self._heeds_max_unavailable)
            writer = Writer(stateful_set, ctx)
            if self._heeds_max_unavailable:
                self.gauges.note(state, await decide(size, state.count_unavailable))

            async def report() -> None:
                status = await decide(size, state.status, writer.deleted)
                await report_status(ctx, stateful_set, status)

            await despite_errors(
                lambda: _advance(state, writer, size, ctx),
                report,
                lambda: delete_revisions(ctx, state.expired_revisions()),
            )


async def _advance(state: StatefulSetState, writer: "Writer", size: int, ctx: Context) -> None:
    stateful_set = state.stateful_set
    size += await decide(size, plan.claims_to_check, state)
    batches = plan.decide(state, ctx.caches[PersistentVolumeClaim].get)
    while batch := await decide(size, lambda: next(batches, None)):
        pods = [step.pod for step in batch if _endangers_claims(stateful_set, step)]
        if pods and not await _server_agrees(stateful_set, pods, ctx):
            return
        if not await write_batch(partial(writer.take, step) for step in batch):
            return
    if writer.deferred_error:
        raise writer.deferred_error


def _endangers_claims(stateful_set: StatefulSet, step: Step) -> bool:
    """Whether the step deletes claims, or gives one an owner whose deletion would take it along."""
    return retention.deletes_claims_with_pod(stateful_set, step.pod) or any(
        each.uid == stateful_set.uid for pvc in step.changed_claims for each in pvc.owner_refs
    )


async def _server_agrees(stateful_set: StatefulSet, pods: list[Pod], ctx: Context) -> bool:
    """Asks the server, since the scale-down or the policy may have been taken back unseen."""
    live = await get_live(ctx.client, stateful_set)
    return live is not None and all(
        retention.fate_of_claims(live, pod) == retention.fate_of_claims(stateful_set, pod)
        for pod in pods
    )


class ClaimError(KubernetesError):
    """A pod's claim could not be created, or is being deleted."""


def _is_routine(error: KubernetesError, verb: str = "create") -> bool:
    """Whether a stale cache or a terminating namespace caused the error, so it needs no Event."""
    is_stale = verb != "delete" and isinstance(error, AlreadyExists | Conflict | NotFound)
    return is_stale or namespace_is_terminating(error)


class Writer:
    """Carries out steps, and records their Events."""

    def __init__(self, stateful_set: StatefulSet, ctx: Context) -> None:
        self._set = stateful_set
        self._ctx = ctx
        self.deleted: set[str] = set()
        """The names of the pods that this writer has deleted."""
        self.deferred_error: KubernetesError | None = None
        """The failure of a best-effort step, to be raised when the other steps are done."""

    async def take(self, step: Step) -> None:
        client, pod = self._ctx.client, step.pod
        match step.verb:
            case "create":
                with self._reporting("create", pod):
                    await self._create_claims(step)
                    await client.create(pod)
                await self._update_claims(step)
            case "update":
                with self._reporting("update", pod):
                    await self._create_claims(step)
                    await self._update_claims(step)
                    if step.pod_changes:
                        await client.replace(pod)
            case "delete":
                await self._update_claims(step)
                with self._reporting("delete", pod):
                    await delete(client, pod)
                self.deleted.add(pod.name)
            case "keep":
                await self._create_claims(step)
                await self._update_claims(step)

    async def _create_claims(self, step: Step) -> None:
        for pvc in step.new_claims:
            await self._create_claim(pvc, step.pod)
        if step.terminating_claims:
            raise ClaimError(f"pvc {step.terminating_claims[0]} is being deleted")

    async def _create_claim(self, pvc: PersistentVolumeClaim, pod: Pod) -> None:
        where = f"Pod {pod.name} in StatefulSet {self._set.name}"
        try:
            await self._ctx.client.create(pvc)
        except KubernetesError as error:
            if _is_routine(error):
                raise
            message = f"create Claim {pvc.name} for {where} failed error: {error}"
            self._ctx.event(self._set, "FailedCreate", message, warning=True)
            raise ClaimError(f"failed to create PVC {pvc.name}: {error}") from error
        self._ctx.event(self._set, "SuccessfulCreate", f"create Claim {pvc.name} {where} success")

    async def _update_claims(self, step: Step) -> None:
        for name in step.conflicting_claims if step.verb == "create" or step.changed_claims else ():
            message = (  # The Go binary has the same misspelling.
                f"PersistentVolumeClaim {name} has a conflicting OwnerReference that acts as a "
                "manging controller, the retention policy is ignored for this claim"
            )
            self._ctx.event(self._set, "ConflictingController", message, warning=True)
        for pvc in step.changed_claims:
            try:
                await self._update_claim(pvc, step.pod)
            except KubernetesError as error:
                if not step.best_effort:
                    raise
                self.deferred_error = error

    async def _update_claim(self, planned: PersistentVolumeClaim, pod: Pod) -> None:
        async def write(pvc: PersistentVolumeClaim) -> None:
            changed = pvc if pvc is planned else retention.with_policy_owner(pvc, self._set, pod)
            if changed is not None:
                await self._ctx.client.replace(changed)

        await retry_live(self._ctx.client, planned, write)

    @contextmanager
    def _reporting(self, verb: str, pod: Pod) -> Iterator[None]:
        what = f"{verb} Pod {pod.name} in StatefulSet {self._set.name}"
        try:
            yield
        except KubernetesError as error:
            if not _is_routine(error, verb):
                message = f"{what} failed error: {error}"
                self._ctx.event(self._set, f"Failed{verb.title()}", message, warning=True)
            raise
        self._ctx.event(self._set, f"Successful{verb.title()}", f"{what} successful")
