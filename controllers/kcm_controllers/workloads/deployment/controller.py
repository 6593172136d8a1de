"""The Deployment controller: what it watches, and the writes that carry out its decisions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.live import delete_if, update
from kcm_controllers.common.ownership import claim, orphan_index, orphan_watch
from kcm_controllers.common.pods import has_finished
from kcm_controllers.common.selectors import SelectorIndex
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.workloads.deployment import revisions, scaling, status
from kcm_controllers.workloads.deployment.rollout import (
    REVISION,
    ROLLBACK_TO,
    Rollout,
    Sizes,
    number_in,
    replicas_annotations,
    size,
    uncopied_annotations,
)
from pyinformer import Context, Controller, Watch
from pyinformer.api import equivalent
from pyinformer.api.apps.v1 import Deployment, DeploymentStatus, ReplicaSet
from pyinformer.api.core.v1 import Pod, PodTemplateSpec
from pyinformer.client import AlreadyExists, KubernetesError, NotFound
from pyinformer.runtime import Caches

_OWNERS = SelectorIndex(Deployment, lambda deployment: deployment.spec.selector)


def _has_ended(old: Pod | None, new: Pod | None) -> bool:
    if old is None:
        return False
    return (
        new is None or new.controller_ref is None or (has_finished(new) and not has_finished(old))
    )


def _recreating_owner(pod: Pod, caches: Caches) -> list[str]:
    """Returns the key of the pod's Deployment if its strategy is Recreate.

    Recreate waits for terminating pods, and a ReplicaSet's status does not count those.
    """
    reference = pod.controller_ref
    replica_set = reference and caches[ReplicaSet].get(f"{pod.namespace}/{reference.name}")
    reference = replica_set.controller_ref if replica_set else None
    deployment = reference and caches[Deployment].get(f"{pod.namespace}/{reference.name}")
    return [deployment.key] if deployment and deployment.spec.strategy.type == "Recreate" else []


def _read_rollout(
    deployment: Deployment, replica_sets: list[ReplicaSet], mutated: str | None
) -> Rollout:
    """Builds the rollout, and decodes the fields that later decisions read.

    This function may run in a thread, which keeps that decoding off the event loop.
    """
    for each in replica_sets:
        _ = each.spec.replicas, each.metadata.annotations, each.status.conditions
    return revisions.arrange(deployment, replica_sets, mutated)


def _inputs(obj: Deployment | ReplicaSet) -> object:
    """Returns what a sync reads of an object, apart from the annotations that users set."""
    deleted = obj.metadata.deletion_timestamp
    return obj.spec, obj.status, obj.controller_ref, deleted, uncopied_annotations(obj)


def _resized(replicas: int, annotations: dict[str, str], replica_set: ReplicaSet) -> ReplicaSet:
    metadata = replica_set.metadata
    return replica_set.replace(
        metadata=metadata.replace(annotations={**metadata.annotations, **annotations}),
        spec=replica_set.spec.replace(replicas=replicas),
    )


class _Outdated(Exception):
    """A ReplicaSet is no longer as the sync read it."""


class _MutatedReplicaSet(NamedTuple):
    """A ReplicaSet that was created for `template`, but whose template admission changed."""

    template: PodTemplateSpec
    uid: str


class DeploymentController(Controller[Deployment]):
    def __init__(self, *, counts_terminating: bool = False) -> None:
        self._counts_terminating = counts_terminating
        super().__init__(
            Deployment,
            name="deployment-controller",
            owns=[ReplicaSet],
            watches=[
                orphan_watch(ReplicaSet, _OWNERS),
                Watch(Pod, _recreating_owner, when=_has_ended),
            ],
            indexes=[orphan_index(ReplicaSet), _OWNERS.by_path],
            max_retries=15,
        )
        self._mutated: dict[str, _MutatedReplicaSet] = {}

    async def reconcile(self, deployment: Deployment, ctx: Context) -> None:
        replica_sets = await claim(ctx, deployment, ReplicaSet, deployment.spec.selector)
        if replica_sets is None:
            return
        mutated = self._mutated.get(deployment.key)
        uid = mutated.uid if mutated and mutated.template == deployment.spec.template else None
        size = size_of([deployment], replica_sets)
        rollout = await decide(size, _read_rollout, deployment, replica_sets, uid)
        sync = Sync(rollout, ctx, self._counts_terminating)
        try:
            await sync.run()
        except (NotFound, _Outdated):
            ctx.requeue_after(1)  # An object changed or went during the sync, which is no error.
        finally:
            if rollout.current is None:
                await self._check_new_replica_set(sync.rollout, ctx)

    async def _check_new_replica_set(self, rollout: Rollout, ctx: Context) -> None:
        """Remembers a new ReplicaSet as the current one if admission changed its template.

        It would otherwise never match the Deployment, and ReplicaSets would be created endlessly.
        """
        deployment, created = rollout.deployment, rollout.current
        if created is None:
            return
        if not await decide(size_of([created]), revisions.has_template_of, created, deployment):
            self._mutated[deployment.key] = _MutatedReplicaSet(
                deployment.spec.template, created.uid
            )
            message = f'Admission changed the template of replica set "{created.name}"'
            ctx.event(deployment, "ReplicaSetTemplateChanged", message, warning=True)

    async def deleted(self, key: str, ctx: Context) -> None:
        self._mutated.pop(key, None)


class Sync:
    """One reconcile of a Deployment.

    `rollout` is updated after each write to a ReplicaSet. The status is written once, at the end.
    """

    def __init__(self, rollout: Rollout, ctx: Context, counts_terminating: bool) -> None:
        self.rollout = rollout
        self._counts_terminating = counts_terminating
        self._ctx = ctx
        self._now = ctx.now()
        self._deployment = rollout.deployment
        self._status = rollout.deployment.status

    async def run(self) -> None:
        deployment = self._deployment
        if not deployment.metadata.deletion_timestamp:
            self._status = status.with_paused_condition(deployment, self._now)
            await self._refresh_current()
            rollback_to = number_in(deployment, ROLLBACK_TO)
            if rollback_to is not None and not deployment.spec.paused:
                return await self._roll_back(rollback_to)
            if not deployment.spec.paused and not scaling.was_rescaled(self.rollout):
                return await self._advance()
            await self._resize(scaling.rescale(self.rollout))
            if deployment.spec.paused and rollback_to is None:
                await self._trim_history()
        self._status = self._counted()
        return await self._write_status()

    async def _advance(self) -> None:
        rolling = self.rollout.is_rolling
        old_pods_gone = rolling or await self._old_pods_are_gone()
        if old_pods_gone and not await self._ensure_current():
            return
        if rolling:
            sizes = scaling.rolling_step(self.rollout)
        else:
            sizes = scaling.recreate_step(self.rollout, old_pods_gone)
        await self._resize(sizes)
        if not sizes and status.is_complete(self.rollout, self._deployment.status):
            await self._trim_history()
        counted = self._counted()
        judged = status.with_progressing_condition(self.rollout, counted, self._now)
        self._status = status.with_replica_failure(self.rollout, judged)
        left = status.seconds_to_deadline(self._deployment, self._status, self._now)
        if left is not None:
            # The extra second allows for stored timestamps, which have no fractions.
            self._ctx.requeue_after(max(0, left) + 1)
        await self._write_status()

    async def _old_pods_are_gone(self) -> bool:
        pods = [pod for old in self.rollout.old for pod in self._ctx.caches.owned(Pod, old)]
        return await decide(size_of(pods), scaling.old_pods_are_gone, self.rollout, pods)

    async def _refresh_current(self) -> None:
        if self.rollout.current is None:
            return
        if revisions.refreshed_current(self.rollout):
            await self._update(
                self.rollout.current,
                lambda base: revisions.refreshed_current(self.rollout.updated(base)) or base,
            )
        self._status = status.with_current_found(self.rollout, self._status, self._now)

    async def _ensure_current(self) -> bool:
        """Creates the current ReplicaSet if it is missing, and returns whether it now exists.

        The result is False after a hash collision, or if the namespace is terminating.
        """
        if self.rollout.current is not None:
            return True
        wanted = await decide(size_of([self._deployment]), revisions.new_replica_set, self.rollout)
        try:
            current = await self._ctx.client.create(wanted)
        except AlreadyExists:
            return await self._handle_collision(wanted)
        except KubernetesError as error:
            if namespace_is_terminating(error):
                return False
            message = f'Failed to create new replica set "{wanted.name}": {error}'
            self._ctx.event(self._deployment, "ReplicaSetCreateError", message, warning=True)
            self._note_progress("False", "ReplicaSetCreateError", message)
            await self._write_status()
            raise
        self.rollout = replace(self.rollout, current=current)
        self._record_scaling_event(current, 0)
        self._note_progress(
            "True", "NewReplicaSetCreated", f'Created new replica set "{current.name}"'
        )
        return True

    async def _handle_collision(self, wanted: ReplicaSet) -> bool:
        existing = await self._ctx.client.get(ReplicaSet, wanted.name, namespace=wanted.namespace)
        ours = existing.controller_ref and existing.controller_ref.uid == self._deployment.uid
        if ours and revisions.has_template_of(existing, self._deployment):
            self.rollout = replace(self.rollout, current=existing)
            return True
        # `collisionCount` is part of the hash, and the status write triggers the next attempt.
        self._status = self._status.replace(collision_count=(self._status.collision_count or 0) + 1)
        await self._write_status()
        return False

    def _note_progress(self, state: str, reason: str, message: str) -> None:
        self._status = status.with_progress(
            self._deployment, self._status, state, reason, message, self._now
        )

    async def _resize(self, sizes: Sizes) -> None:
        by_name = {each.name: each for each in self.rollout.all}
        annotations = replicas_annotations(self.rollout)
        for name, replicas in sizes.items():
            before = by_name[name]
            is_noted = annotations.items() <= before.metadata.annotations.items()
            if replicas != size(before) or not is_noted:
                after = await self._update(before, partial(_resized, replicas, annotations))
                self._record_scaling_event(after, size(before))

    async def _update(
        self, replica_set: ReplicaSet, change: Callable[[ReplicaSet], ReplicaSet]
    ) -> ReplicaSet:
        if (written := await update(self._ctx.client, replica_set, change, _inputs)) is None:
            raise _Outdated
        self.rollout = self.rollout.updated(written)
        return written

    def _record_scaling_event(self, replica_set: ReplicaSet, before: int) -> None:
        if (after := size(replica_set)) != before:
            way = "up" if after > before else "down"
            message = f"Scaled {way} replica set {replica_set.name} from {before} to {after}"
            self._ctx.event(self._deployment, "ScalingReplicaSet", message)

    async def _trim_history(self) -> None:
        for old in revisions.expired(self.rollout):
            await delete_if(self._ctx.client, old, revisions.has_no_pods)

    async def _roll_back(self, revision: int) -> None:
        # The present template gets a revision too, so that the rollback can be undone.
        if not await self._ensure_current():
            return
        size = size_of([self._deployment], self.rollout.all)
        outcome = await decide(size, revisions.roll_back, self.rollout, revision)
        await self._ctx.client.replace(outcome.deployment)
        self._ctx.event(self._deployment, outcome.reason, outcome.message, warning=outcome.failed)

    def _counted(self) -> DeploymentStatus:
        return status.with_counts(self.rollout, self._status, self._now, self._counts_terminating)

    async def _write_status(self) -> None:
        """Writes the status and the revision annotation, if either has changed.

        The annotation goes through the status subresource so that it does not raise the generation.
        If the spec or the status has changed meanwhile, that event brings the next reconcile.
        """
        deployment, current = self._deployment, self.rollout.current
        revision = current and current.metadata.annotations.get(REVISION)
        is_renumbered = revision and revision != deployment.metadata.annotations.get(REVISION)
        if not is_renumbered and equivalent(deployment, deployment.replace(status=self._status)):
            return

        def changed(base: Deployment) -> Deployment:
            if is_renumbered:
                base = base.merge({"metadata": {"annotations": {REVISION: revision}}})
            return base.replace(status=self._status)

        # If a whole rollout passed with no status, Progressing would name the one before.
        await update(self._ctx.client, deployment, changed, _inputs, "status")
