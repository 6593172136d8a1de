"""Carrying out steps, with the Events that go with them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.workloads.statefulset.steps import Step
from pyinformer import Context
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.client import AlreadyExists, Conflict, KubernetesError, NotFound


class ClaimError(KubernetesError):
    """A pod's claim is not as the pod needs it."""


def _is_routine(error: KubernetesError) -> bool:
    """A lagging cache, or a namespace on its way out, is worth no Event."""
    return isinstance(error, AlreadyExists | Conflict | NotFound) or namespace_is_terminating(error)


class Writer:
    def __init__(self, stateful_set: StatefulSet, ctx: Context) -> None:
        self._set = stateful_set
        self._ctx = ctx
        self.deleted: set[str] = set()
        """The names of the pods that it has deleted."""
        self.deferred_error: KubernetesError | None = None
        """The failure of a best-effort step, to be raised when the other steps are done."""

    async def take(self, step: Step) -> None:
        client, pod = self._ctx.client, step.pod
        match step.verb:
            case "create":
                with self._reporting("create", pod):
                    await self._provide_claims(step)
                    await client.create(pod)
                await self._settle_claims(step)
            case "update":
                with self._reporting("update", pod):
                    await self._provide_claims(step)
                    await self._settle_claims(step)
                    if step.pod_changes:
                        await client.replace(pod)
            case "delete":
                await self._settle_claims(step)
                with suppress(NotFound, Conflict), self._reporting("delete", pod):
                    await client.delete(Pod, pod.name, namespace=pod.namespace, uid=pod.uid)
                self.deleted.add(pod.name)
            case "keep":
                await self._provide_claims(step)
                await self._settle_claims(step)

    async def _provide_claims(self, step: Step) -> None:
        for claim in step.new_claims:
            await self._create_claim(claim, step.pod)
        if step.terminating_claims:
            raise ClaimError(f"pvc {step.terminating_claims[0]} is being deleted")

    async def _create_claim(self, claim: PersistentVolumeClaim, pod: Pod) -> None:
        where = f"Pod {pod.name} in StatefulSet {self._set.name}"
        try:
            await self._ctx.client.create(claim)
        except KubernetesError as error:
            if _is_routine(error):
                raise
            message = f"create Claim {claim.name} for {where} failed error: {error}"
            self._ctx.event(self._set, "FailedCreate", message, warning=True)
            raise ClaimError(f"failed to create PVC {claim.name}: {error}") from error
        self._ctx.event(self._set, "SuccessfulCreate", f"create Claim {claim.name} {where} success")

    async def _settle_claims(self, step: Step) -> None:
        for name in step.disputed_claims if step.verb == "create" or step.changed_claims else ():
            message = (  # Spelt as the Go binary spells it.
                f"PersistentVolumeClaim {name} has a conflicting OwnerReference that acts as a "
                "manging controller, the retention policy is ignored for this claim"
            )
            self._ctx.event(self._set, "ConflictingController", message, warning=True)
        for claim in step.changed_claims:
            try:
                with suppress(NotFound):
                    await self._ctx.client.replace(claim)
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
