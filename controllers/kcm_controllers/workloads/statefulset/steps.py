"""What to do about one pod, together with what that means for its claims."""

from collections.abc import Callable, Iterable, Iterator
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
    new_claims: Iterable[PersistentVolumeClaim] = ()
    """Each is built when it is about to be sent, so this can be read only once."""
    changed_claims: list[PersistentVolumeClaim] = field(default_factory=list)
    disputed_claims: list[str] = field(default_factory=list)
    terminating_claims: list[str] = field(default_factory=list)
    """A new pod must wait until these are gone."""
    best_effort: bool = False
    """Whether the set goes on even if the server refuses `changed_claims`."""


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

    def replace(self, pod: Pod) -> Step:
        """Deletes a finished pod that is wanted. It waits only for claims that would go with it."""
        step = self.delete(pod)
        step.best_effort = not self._has_claim_of(pod, pod.uid)
        return step

    def settle_claims(self, pod: Pod, *, provide: bool = False) -> Step | None:
        step = self._step("keep", pod, provide=provide)
        return step if step.new_claims or step.changed_claims else None

    def reprieve(self, pod: Pod) -> Step | None:
        """The changes that take a claim further from deletion need not wait their turn."""
        if retention.goes_with_pod(self.stateful_set, pod):
            return None
        owned = self._has_claim_of(pod, self.stateful_set.uid, pod.uid)
        if step := self.settle_claims(pod) if owned else None:
            step.best_effort = True
        return step

    def _has_claim_of(self, pod: Pod, *owner_uids: str) -> bool:
        claims = (claim for _, _, claim in self._claims(pod) if claim)
        return any(each.uid in owner_uids for claim in claims for each in claim.owner_refs)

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
        step, owner, missing = Step(verb, pod), self.stateful_set, {}
        for template, name, claim in self._claims(pod):
            if claim is not None:
                if changed := retention.with_due_owner(claim, owner, pod):
                    step.changed_claims.append(changed)
                if retention.is_disputed(claim, owner, pod):
                    step.disputed_claims.append(name)
            elif provide:
                missing[template] = name
        if missing:
            step.new_claims = self._new_claims(pod, missing)
        return step

    def _new_claims(self, pod: Pod, names: dict[str, str]) -> Iterator[PersistentVolumeClaim]:
        owner = self.stateful_set
        templates = {each.name: each for each in owner.spec.volume_claim_templates}
        for template, name in names.items():
            new = identity.new_claim(owner, templates[template], name)
            yield retention.with_due_owner(new, owner, pod) or new
