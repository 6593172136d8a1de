"""The StatefulSet controller: what it watches, and the writes that carry out its plan."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import seconds_until_next_available
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import despite_errors, namespace_is_terminating, report_status
from kcm_controllers.workloads.history.revisions import delete_revisions, record
from kcm_controllers.workloads.pod_writes import write_batch
from kcm_controllers.workloads.statefulset import identity, plan, retention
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
    def __init__(self) -> None:
        super().__init__(
            StatefulSet,
            name="statefulset-controller",
            owns=[Pod, ControllerRevision],
            watches=[
                orphan_watch(Pod, _OWNERS),
                orphan_watch(ControllerRevision, _OWNERS),
                Watch(PersistentVolumeClaim, _sets_using, when=_added_deleted_or_owner_changed),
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
            state, writer = (
                StatefulSetState(stateful_set, pods, history, now),
                Writer(stateful_set, ctx),
            )

            async def report() -> None:
                status = await decide(size, state.status, writer.deleted)
                await report_status(ctx, stateful_set, status)

            await despite_errors(
                lambda: _advance(state, writer, size, ctx),
                report,
                lambda: delete_revisions(ctx, state.expired_revisions()),
            )


async def _advance(state: StatefulSetState, writer: "Writer", size: int, ctx: Context) -> None:
    stateful_set, is_confirmed = state.stateful_set, False
    size += await decide(size, plan.claims_to_check, state)
    batches = plan.decide(state, ctx.caches[PersistentVolumeClaim].get)
    while batch := await decide(size, lambda: next(batches, None)):
        deletes_claims = any(
            retention.deletes_claims_with_pod(stateful_set, step.pod) for step in batch
        )
        if deletes_claims and not is_confirmed:
            is_confirmed = await _is_up_to_date(stateful_set, ctx)
            if not is_confirmed:
                return
        if not await write_batch(partial(writer.take, step) for step in batch):
            return
    if writer.deferred_error:
        raise writer.deferred_error


async def _is_up_to_date(stateful_set: StatefulSet, ctx: Context) -> bool:
    """Checks the cached spec against the server before a step that leads to deleting claims.

    The user may have reverted the scale-down since the cache was updated.
    """
    live = await ctx.client.get(StatefulSet, stateful_set.name, namespace=stateful_set.namespace)
    same_spec = live.metadata.generation == stateful_set.metadata.generation
    return live.uid == stateful_set.uid and same_spec


class ClaimError(KubernetesError):
    """A pod's claim could not be created, or is being deleted."""


def _is_routine(error: KubernetesError) -> bool:
    """Whether a stale cache or a terminating namespace caused the error, so it needs no Event."""
    return isinstance(error, AlreadyExists | Conflict | NotFound) or namespace_is_terminating(error)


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
                with suppress(NotFound, Conflict), self._reporting("delete", pod):
                    await client.delete(Pod, pod.name, namespace=pod.namespace, uid=pod.uid)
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
                with suppress(NotFound):
                    await self._ctx.client.replace(pvc)
            except KubernetesError as error:
                if not step.best_effort:
                    raise
                self.deferred_error = error

    @contextmanager
    def _reporting(self, verb: str, pod: Pod) -> Iterator[None]:
        what = f"{verb} Pod {pod.name} in StatefulSet {self._set.name}"
        try:
            yield
        except KubernetesError as error:
            if not _is_routine(error):
                message = f"{what} failed error: {error}"
                self._ctx.event(self._set, f"Failed{verb.title()}", message, warning=True)
            raise
        self._ctx.event(self._set, f"Successful{verb.title()}", f"{what} successful")
