"""One reconcile of a Deployment: the writes that carry out the decisions."""

from contextlib import suppress
from dataclasses import replace

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.workloads.deployment import history, revisions, scaling, status, strategies
from kcm_controllers.workloads.deployment.annotations import (
    REVISION,
    ROLLBACK_TO,
    number_in,
    size_notes,
)
from kcm_controllers.workloads.deployment.rollout import Rollout, Sizes, size
from pyinformer import Context
from pyinformer.api import equivalent
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Pod
from pyinformer.client import AlreadyExists, KubernetesError, NotFound


class Sync:
    """Takes one step. `rollout` follows the writes; the status is written once, at the end."""

    def __init__(self, rollout: Rollout, ctx: Context) -> None:
        self.rollout = rollout
        self._ctx = ctx
        self._now = ctx.now()
        self._deployment = rollout.deployment
        self._status = rollout.deployment.status

    async def run(self) -> None:
        deployment = self._deployment
        if not deployment.metadata.deletion_timestamp:
            self._status = status.with_pause_noted(deployment, self._now)
            await self._refresh_current()
            rollback_to = number_in(deployment, ROLLBACK_TO)
            if rollback_to is not None and not deployment.spec.paused:
                return await self._roll_back(rollback_to)
            if not deployment.spec.paused and not scaling.was_rescaled(self.rollout):
                return await self._advance()
            await self._resize(scaling.rescale(self.rollout))
            if deployment.spec.paused and rollback_to is None:
                await self._trim_history()
        self._status = status.with_counts(self.rollout, self._status, self._now)
        return await self._write_status()

    async def _advance(self) -> None:
        rolling = self.rollout.is_rolling
        way_is_clear = rolling or await self._old_pods_are_gone()
        if way_is_clear and not await self._ensure_current():
            return
        if rolling:
            sizes = strategies.rolling_step(self.rollout)
        else:
            sizes = strategies.recreate_step(self.rollout, way_is_clear)
        await self._resize(sizes)
        if not sizes and status.is_complete(self.rollout, self._deployment.status):
            await self._trim_history()
        counted = status.with_counts(self.rollout, self._status, self._now)
        judged = status.with_verdict(self.rollout, counted, self._now)
        self._status = status.with_replica_failure(self.rollout, judged)
        left = status.seconds_to_deadline(self._deployment, self._status, self._now)
        if left is not None:
            self._ctx.requeue_after(max(0, left) + 1)  # Stored times lack fractions of a second.
        await self._write_status()

    async def _old_pods_are_gone(self) -> bool:
        pods = [pod for old in self.rollout.old for pod in self._ctx.caches.owned(Pod, old)]
        return await decide(size_of(pods), strategies.old_pods_are_gone, self.rollout, pods)

    async def _refresh_current(self) -> None:
        if self.rollout.current is None:
            return
        if refreshed := revisions.refreshed_current(self.rollout):
            self.rollout = self.rollout.updated(await self._ctx.client.replace(refreshed))
        self._status = status.with_current_found(self.rollout, self._status, self._now)

    async def _ensure_current(self) -> bool:
        """False if there is none to go on with; the status then says why."""
        if self.rollout.current is not None:
            return True
        wanted = await decide(size_of([self._deployment]), revisions.new_replica_set, self.rollout)
        try:
            current = await self._ctx.client.create(wanted)
        except AlreadyExists:
            return await self._settle_collision(wanted)
        except KubernetesError as error:
            if namespace_is_terminating(error):
                return False
            message = f'Failed to create new replica set "{wanted.name}": {error}'
            self._ctx.event(self._deployment, "ReplicaSetCreateError", message, warning=True)
            self._note_progress("False", "ReplicaSetCreateError", message)
            await self._write_status()
            raise
        self.rollout = replace(self.rollout, current=current)
        self._announce_size(current, 0)
        self._note_progress(
            "True", "NewReplicaSetCreated", f'Created new replica set "{current.name}"'
        )
        return True

    async def _settle_collision(self, wanted: ReplicaSet) -> bool:
        holder = await self._ctx.client.get(ReplicaSet, wanted.name, namespace=wanted.namespace)
        ours = holder.controller_ref and holder.controller_ref.uid == self._deployment.uid
        if ours and revisions.has_template_of(holder, self._deployment):
            self.rollout = replace(self.rollout, current=holder)
            return True
        # The count goes into the hash, and writing it triggers the next try.
        self._status = self._status.replace(collision_count=(self._status.collision_count or 0) + 1)
        await self._write_status()
        return False

    def _note_progress(self, state: str, reason: str, message: str) -> None:
        self._status = status.with_progress(
            self._deployment, self._status, state, reason, message, self._now
        )

    async def _resize(self, sizes: Sizes) -> None:
        by_name = {each.name: each for each in self.rollout.all}
        for name, replicas in sizes.items():
            before = by_name[name]
            annotations = {**before.metadata.annotations, **size_notes(self.rollout)}
            if replicas == size(before) and annotations == before.metadata.annotations:
                continue
            changed = before.replace(
                metadata=before.metadata.replace(annotations=annotations),
                spec=before.spec.replace(replicas=replicas),
            )
            after = await self._ctx.client.replace(changed)
            self.rollout = self.rollout.updated(after)
            self._announce_size(after, size(before))

    def _announce_size(self, replica_set: ReplicaSet, before: int) -> None:
        if (after := size(replica_set)) != before:
            way = "up" if after > before else "down"
            message = f"Scaled {way} replica set {replica_set.name} from {before} to {after}"
            self._ctx.event(self._deployment, "ScalingReplicaSet", message)

    async def _trim_history(self) -> None:
        for old in history.expired(self.rollout):
            with suppress(NotFound):
                await self._ctx.client.delete(
                    ReplicaSet, old.name, namespace=old.namespace, uid=old.uid
                )

    async def _roll_back(self, revision: int) -> None:
        # The template that is being left becomes a revision too, so that it can be returned to.
        if not await self._ensure_current():
            return
        size = size_of([self._deployment], self.rollout.all)
        outcome = await decide(size, history.roll_back, self.rollout, revision)
        await self._ctx.client.replace(outcome.deployment)
        self._ctx.event(self._deployment, outcome.reason, outcome.message, warning=outcome.failed)

    async def _write_status(self) -> None:
        """The revision annotation goes this way too, where it does not raise the generation."""
        deployment, current = self._deployment, self.rollout.current
        changed = deployment.replace(status=self._status)
        revision = current and current.metadata.annotations.get(REVISION)
        if revision and revision != deployment.metadata.annotations.get(REVISION):
            annotations = {**deployment.metadata.annotations, REVISION: revision}
            changed = changed.replace(metadata=changed.metadata.replace(annotations=annotations))
        if not equivalent(deployment, changed):
            await self._ctx.client.replace(changed, subresource="status")
