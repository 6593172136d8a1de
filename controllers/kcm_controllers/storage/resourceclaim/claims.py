"""A claim's side: it is released by pods that are done, and deallocated after the last."""

from contextlib import suppress

from kcm_controllers.storage.protection import is_going, put_finalizers
from kcm_controllers.storage.resourceclaim.references import entries_of, is_done, is_pod
from pyinformer import Context, Controller, Index, Watch
from pyinformer.api.core.v1 import Pod
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimConsumerReference
from pyinformer.client import NotFound
from pyinformer.runtime import Caches

_ALLOCATED_BY_SCHEDULER = "resource.kubernetes.io/delete-protection"
_BY_CONSUMER = "consumers"
_LOOK_AGAIN_SECONDS = 30
_MAX_DELETED_PODS = 5000


def _claims_of(pod: Pod, caches: Caches) -> list[str]:
    reserved = caches[ResourceClaim].by_index(_BY_CONSUMER, pod.uid)
    return [claim.key for claim in [*reserved, *caches.owned(ResourceClaim, pod)]]


class ClaimReleaseController(Controller[ResourceClaim]):
    def __init__(self) -> None:
        consumers = Index(
            ResourceClaim, _BY_CONSUMER, lambda claim: [c.uid for c in claim.status.reserved_for]
        )
        super().__init__(
            ResourceClaim,
            name="resource_claim_release",
            watches=[Watch(Pod, _claims_of, when=self._note_ending)],
            indexes=[consumers],
            workers=50,
        )
        # The UIDs of the pods that were last seen to be deleted, which need no asking about.
        self._deleted: dict[str, None] = {}

    def _note_ending(self, old: Pod | None, new: Pod | None) -> bool:
        if old is not None and (new is None or new.uid != old.uid):
            if entries_of(old):
                self._deleted[old.uid] = None
                if len(self._deleted) > _MAX_DELETED_PODS:
                    del self._deleted[next(iter(self._deleted))]
            return True
        return new is not None and is_done(new) and bool(entries_of(new))

    async def reconcile(self, claim: ResourceClaim, ctx: Context) -> None:
        before = claim.status.reserved_for
        consumers = [
            each
            for each in before
            if each.uid not in self._deleted and await _still_needs(each, claim, ctx)
        ]
        released = len(consumers) < len(before)
        # An allocation that no one has reserved yet is the scheduler's work in progress.
        ours = _ALLOCATED_BY_SCHEDULER in claim.metadata.finalizers
        deallocate = ours and not consumers and (released or is_going(claim))
        with suppress(NotFound):
            if released or (deallocate and claim.status.allocation):
                # `set_status` would decode the opaque parameters to compare them.
                status = claim.status.replace(reserved_for=consumers)
                status = status.replace(allocation=None) if deallocate else status
                claim = await ctx.client.replace(claim.replace(status=status), subresource="status")
            if deallocate:
                others = [n for n in claim.metadata.finalizers if n != _ALLOCATED_BY_SCHEDULER]
                await put_finalizers(claim, others, ctx)
            elif not consumers and not is_going(claim) and _was_for_a_pod_now_done(claim, ctx):
                await ctx.client.delete(
                    ResourceClaim, claim.name, namespace=claim.namespace, uid=claim.uid
                )


def _was_for_a_pod_now_done(claim: ResourceClaim, ctx: Context) -> bool:
    """The claim of a pod that is gone is the garbage collector's."""
    owner = claim.controller_ref
    if owner is None or (owner.api_version, owner.kind) != ("v1", "Pod"):
        return False
    pod = ctx.caches[Pod].get(f"{claim.namespace}/{owner.name}")
    return pod is not None and pod.uid == owner.uid and is_done(pod)


async def _still_needs(
    consumer: ResourceClaimConsumerReference, claim: ResourceClaim, ctx: Context
) -> bool:
    if not is_pod(consumer):
        return True
    pod = ctx.caches[Pod].get(f"{claim.namespace}/{consumer.name}")
    if pod is None or pod.uid != consumer.uid:
        # A ValueError is a name that no pod can have.
        try:
            pod = await ctx.client.get(Pod, consumer.name, namespace=claim.namespace)
        except (NotFound, ValueError):
            return False
        ctx.requeue_after(_LOOK_AGAIN_SECONDS)
    return pod.uid == consumer.uid and not is_done(pod)
