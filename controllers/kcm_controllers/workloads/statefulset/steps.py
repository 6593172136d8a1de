"""What to do about one pod, together with what that means for its claims."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from kcm_controllers.workloads.statefulset import identity, retention
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod

Verb: TypeAlias = Literal["create", "update", "delete", "keep"]
ClaimLookup: TypeAlias = Callable[[str], PersistentVolumeClaim | None]
"""Finds a claim by its key."""


@dataclass
class Step:
    verb: Verb
    pod: Pod
    """As it is to be written."""
    pod_changes: bool = False
    """False for an update of nothing but claims."""
    new_claims: list[PersistentVolumeClaim] = field(default_factory=list)
    changed_claims: list[PersistentVolumeClaim] = field(default_factory=list)
    disputed_claims: list[str] = field(default_factory=list)
    terminating_claims: list[str] = field(default_factory=list)
    """A new pod must wait until these are gone."""


@dataclass(frozen=True)
class Steps:
    """Makes the steps of one set. None stands for a step that would write nothing."""

    stateful_set: StatefulSet
    lookup: ClaimLookup

    def create(self, pod: Pod) -> Step | None:
        """None while a claim is about to go with the pod that a scale-down removed."""
        claims = [claim for _, _, claim in self._claims(pod) if claim]
        if retention.deletes_when_scaled(self.stateful_set) and any(
            retention.belongs_to_namesake(claim, pod) for claim in claims
        ):
            return None
        step = self._step("create", pod, provide=True)
        step.terminating_claims = [c.name for c in claims if c.metadata.deletion_timestamp]
        return step

    def delete(self, pod: Pod) -> Step:
        """Its claims get their due owner first: they outlive the pod unless the policy says no."""
        return self._step("delete", pod)

    def settle_claims(self, pod: Pod, *, provide: bool = False) -> Step | None:
        step = self._step("keep", pod, provide=provide)
        return step if step.new_claims or step.changed_claims else None

    def reprieve(self, pod: Pod) -> Step | None:
        """The changes that take a claim further from deletion need not wait their turn."""
        if retention.goes_with_pod(self.stateful_set, pod):
            return None
        ours = self.stateful_set.uid, pod.uid
        claims = (claim for _, _, claim in self._claims(pod) if claim)
        owned = any(
            each.uid in ours for claim in claims for each in claim.metadata.owner_references
        )
        return self.settle_claims(pod) if owned else None

    def repair(self, pod: Pod) -> Step | None:
        lacks_storage = not identity.has_storage(self.stateful_set, pod)
        repaired = identity.with_storage(self.stateful_set, pod) if lacks_storage else pod
        repaired = repaired if identity.has_identity(pod) else identity.with_identity(repaired)
        step = self._step("update", repaired, provide=lacks_storage)
        step.pod_changes = repaired is not pod
        return step if step.pod_changes or step.changed_claims else None

    def _claims(self, pod: Pod) -> list[tuple[str, str, PersistentVolumeClaim | None]]:
        return [
            (template, name, self.lookup(f"{pod.namespace}/{name}"))
            for template, name in identity.claim_names(self.stateful_set, pod).items()
        ]

    def _step(self, verb: Verb, pod: Pod, *, provide: bool = False) -> Step:
        """With `provide`, missing claims are made."""
        step, owner = Step(verb, pod), self.stateful_set
        for template, name, claim in self._claims(pod):
            if claim is not None:
                if changed := retention.with_due_owner(claim, owner, pod):
                    step.changed_claims.append(changed)
                if retention.is_disputed(claim, owner, pod):
                    step.disputed_claims.append(name)
            elif provide:
                new = identity.new_claim(owner, template, name)
                step.new_claims.append(retention.with_due_owner(new, owner, pod) or new)
        return step
