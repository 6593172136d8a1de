"""Which StatefulSet pods and claims to write, and in which order.

The wanted pods come first, then scaling down, then the rolling update.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias

from kcm_controllers.common.pods import has_finished, is_active, is_terminating
from kcm_controllers.workloads.pod_writes import slow_start
from kcm_controllers.workloads.statefulset import identity, retention
from kcm_controllers.workloads.statefulset.state import StatefulSetState, revision_of
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod

Verb: TypeAlias = Literal["create", "update", "delete", "keep"]
ClaimLookup: TypeAlias = Callable[[str], PersistentVolumeClaim | None]
"""Finds a claim by its key."""
_MAX_PER_SYNC = 500


@dataclass
class Step:
    """The writes to make for one pod and its claims."""

    verb: Verb
    pod: Pod
    """The pod as it should be written."""
    pod_changes: bool = False
    """Whether an update changes the pod itself, and not only its claims."""
    new_claims: Iterable[PersistentVolumeClaim] = ()
    """The claims to create. They are built lazily, so they can be iterated only once."""
    changed_claims: list[PersistentVolumeClaim] = field(default_factory=list)
    conflicting_claims: list[str] = field(default_factory=list)
    terminating_claims: list[str] = field(default_factory=list)
    """The names of claims that must be gone before the pod can be created."""
    best_effort: bool = False
    """Whether the sync continues even if the server rejects `changed_claims`."""


@dataclass(frozen=True)
class StepBuilder:
    """Builds one StatefulSet's steps. A method returns None if there is nothing to write."""

    stateful_set: StatefulSet
    lookup: ClaimLookup

    def create(self, pod: Pod) -> Step | None:
        """Returns None while a claim still belongs to the earlier pod that a scale-down deleted."""
        claims = [claim for _, _, claim in self._claims(pod) if claim]
        if retention.deletes_when_scaled(self.stateful_set) and any(
            retention.has_stale_owner(claim, pod) for claim in claims
        ):
            return None
        step = self._step("create", pod, create_missing=True)
        step.terminating_claims = [c.name for c in claims if c.metadata.deletion_timestamp]
        return step

    def delete(self, pod: Pod) -> Step:
        """Deletes the pod, after giving its claims the owner that the retention policy requires."""
        return self._step("delete", pod)

    def replace(self, pod: Pod) -> Step:
        """Deletes a finished pod so that it can be recreated.

        A rejected claim update blocks this only if the pod owns a claim, which would be deleted
        too.
        """
        step = self.delete(pod)
        step.best_effort = not self._has_claim_of(pod, pod.uid)
        return step

    def update_claims(self, pod: Pod, *, create_missing: bool = False) -> Step | None:
        """Corrects the owners of the pod's claims, and optionally creates the missing ones."""
        step = self._step("keep", pod, create_missing=create_missing)
        return step if step.new_claims or step.changed_claims else None

    def protect_claims(self, pod: Pod) -> Step | None:
        """Corrects a claim's owner out of order, if that can only make its deletion less likely."""
        if retention.deletes_claims_with_pod(self.stateful_set, pod):
            return None
        owned = self._has_claim_of(pod, self.stateful_set.uid, pod.uid)
        if step := self.update_claims(pod) if owned else None:
            step.best_effort = True
        return step

    def _has_claim_of(self, pod: Pod, *owner_uids: str) -> bool:
        claims = (claim for _, _, claim in self._claims(pod) if claim)
        return any(each.uid in owner_uids for claim in claims for each in claim.owner_refs)

    def repair(self, pod: Pod) -> Step | None:
        """Restores the pod's identity labels and volumes, and corrects the owners of its claims."""
        lacks_storage = not identity.has_storage(self.stateful_set, pod)
        repaired = identity.with_storage(self.stateful_set, pod) if lacks_storage else pod
        repaired = repaired if identity.has_identity(pod) else identity.with_identity(repaired)
        step = self._step("update", repaired, create_missing=lacks_storage)
        step.pod_changes = repaired is not pod
        return step if step.pod_changes or step.changed_claims else None

    def _claims(self, pod: Pod) -> list[tuple[str, str, PersistentVolumeClaim | None]]:
        return [
            (template, name, self.lookup(f"{pod.namespace}/{name}"))
            for template, name in identity.claim_names(self.stateful_set, pod).items()
        ]

    def _step(self, verb: Verb, pod: Pod, *, create_missing: bool = False) -> Step:
        """Builds a step. With `create_missing`, it includes creating the missing claims."""
        step, owner, missing = Step(verb, pod), self.stateful_set, {}
        for template, name, claim in self._claims(pod):
            if claim is not None:
                if changed := retention.with_policy_owner(claim, owner, pod):
                    step.changed_claims.append(changed)
                if retention.has_conflicting_owner(claim, owner, pod):
                    step.conflicting_claims.append(name)
            elif create_missing:
                missing[template] = name
        if missing:
            step.new_claims = self._new_claims(pod, missing)
        return step

    def _new_claims(self, pod: Pod, names: dict[str, str]) -> Iterator[PersistentVolumeClaim]:
        owner = self.stateful_set
        templates = {each.name: each for each in owner.spec.volume_claim_templates}
        for template, name in names.items():
            new = identity.new_claim(owner, templates[template], name)
            yield retention.with_policy_owner(new, owner, pod) or new


_Stage = Iterable[Step | None]


def decide(state: StatefulSetState, claims: ClaimLookup) -> Iterator[list[Step]]:
    """Yields batches of steps. A batch may run concurrently, and must succeed before the next.

    Batches are computed lazily. As in the Go binary, a pod that needs no step still occupies its
    place in a batch, so that a failure does not hold up the pods with neighbouring ordinals.
    """
    planner = _Planner(state, StepBuilder(state.stateful_set, claims))
    parallel = state.stateful_set.spec.pod_management_policy == "Parallel"
    for stage in planner.in_parallel() if parallel else planner.in_order():
        for batch in slow_start(_bounded(stage)):
            if steps := list(filter(None, batch)):
                yield steps


def _bounded(stage: _Stage) -> _Stage:
    count = 0
    for step in stage:
        yield step
        if step and (count := count + 1) == _MAX_PER_SYNC:
            return


def claims_to_check(state: StatefulSetState) -> int:
    """Estimates the work in `decide`, as the number of claims plus the number of pods."""
    pods = max(len(state.members), min(len(state.wanted), _MAX_PER_SYNC))
    return pods * (1 + len(state.stateful_set.spec.volume_claim_templates))


class _Planner:
    def __init__(self, state: StatefulSetState, steps: StepBuilder) -> None:
        self._state = state
        self._steps = steps
        self._condemned = [
            pod for ordinal, pod in reversed(state.pods.items()) if ordinal not in state.wanted
        ]

    def in_order(self) -> Iterator[_Stage]:
        """Plans OrderedReady: one pod at a time, and only while all wanted pods below it are
        healthy.
        """
        state, steps = self._state, self._steps
        for ordinal in state.wanted:
            pod = state.pods.get(ordinal)
            if pod is None or not state.is_healthy(pod):
                yield map(steps.protect_claims, (p for at, p in state.pods.items() if at > ordinal))
                yield [
                    self._ensure_running(ordinal) or (steps.protect_claims(pod) if pod else None)
                ]
                return
            yield [steps.repair(pod)]
        if not self._condemned:
            yield self._updates()
            return
        yield map(steps.update_claims, self._condemned[1:])
        last, *lower = self._condemned
        # An unhealthy pod is deleted only if all lower surplus pods are healthy. Waiting for it to
        # become healthy could block the scale-down for ever.
        may_go = state.is_healthy(last) or all(map(state.is_healthy, lower))
        yield [self._scale_down(last) if may_go else steps.update_claims(last)]

    def in_parallel(self) -> Iterator[_Stage]:
        yield map(self._maintain, self._state.wanted)
        yield map(self._scale_down, self._condemned)
        yield self._updates()

    def _maintain(self, ordinal: int) -> Step | None:
        step, pod = self._ensure_running(ordinal), self._state.pods.get(ordinal)
        return step if step or pod is None or has_finished(pod) else self._steps.repair(pod)

    def _ensure_running(self, ordinal: int) -> Step | None:
        """Returns the step that brings this ordinal closer to having a running pod, if any."""
        pod = self._state.pods.get(ordinal)
        if pod is None:
            return self._steps.create(self._state.new_pod(ordinal))
        if has_finished(pod):
            return None if is_terminating(pod) else self._steps.replace(pod)
        if pod.status.phase == "Pending":
            return self._steps.update_claims(pod, create_missing=True)
        return None

    def _scale_down(self, pod: Pod) -> Step | None:
        return self._steps.update_claims(pod) if is_terminating(pod) else self._steps.delete(pod)

    def _updates(self) -> _Stage:
        if not self._state.is_rolling:
            return []
        return self._within_budget() if self._state.heeds_max_unavailable else [self._one_update()]

    def _within_budget(self) -> _Stage:
        """Deletes outdated pods from the top down, until `maxUnavailable` pods are unavailable.

        One that is unavailable already costs nothing, so a broken revision can be rolled back.
        """
        state, latest = self._state, self._state.history.latest.name
        updated = state.wanted[state.partition :]
        outdated = [
            pod
            for ordinal, pod in reversed(state.pods.items())
            if ordinal in updated and is_active(pod) and revision_of(pod) != latest
        ]
        budget = max(0, state.max_unavailable - state.count_unavailable()) if outdated else 0
        yield from (self._update(pod) for pod in outdated if not state.is_healthy(pod))
        yield from map(self._update, islice(filter(state.is_healthy, outdated), budget))

    def _update(self, pod: Pod) -> Step | None:
        # An earlier stage may be updating this pod's claims. The deletion then waits for the
        # reconcile that their update triggers.
        return None if self._steps.update_claims(pod) else self._steps.delete(pod)

    def _one_update(self) -> Step | None:
        """Deletes the highest outdated pod at or above the partition, once all above it are
        healthy.
        """
        state = self._state
        for ordinal in reversed(state.wanted[state.partition :]):
            pod = state.pods.get(ordinal)
            if pod is None or is_terminating(pod) or has_finished(pod):
                return None
            if revision_of(pod) != state.history.latest.name:
                return self._update(pod)
            if not state.is_healthy(pod):
                return None
        return None
