"""The two ResourceClaim controllers: one reconciles pods, and the other reconciles claims."""

from contextlib import suppress
from typing import NamedTuple

from kcm_controllers.common import resource_claims
from kcm_controllers.common.live import get_live, get_named
from kcm_controllers.common.resource_claims import CLAIMS_BY_CONSUMER, entries_of, is_done, is_pod
from kcm_controllers.common.writes import delete, unless_gone
from kcm_controllers.storage.protection import is_being_deleted, put_finalizers
from kcm_controllers.storage.resourceclaim import metrics
from pyinformer import Context, Controller, Index, PermanentError, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import Pod, PodStatus
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.resource.v1 import (
    ResourceClaim,
    ResourceClaimConsumerReference,
    ResourceClaimTemplate,
)
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches, Pacer

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
_BY_CLAIM, _BY_TEMPLATE = "resource-claims", "resource-claim-templates"
_MAX_GENERATE_NAME = 57
_MAX_CONSUMERS = 256
# A reconcile writes at most this many claims, or a few pods with thousands would hold every worker.
_MAX_WRITES = 10

_SCHEDULER_FINALIZER = "resource.kubernetes.io/delete-protection"
_RECHECK_SECONDS = 30


def generate_name_for(pod: str, entry: str) -> str:
    """Shortens both names in proportion, because the server would cut only the end."""
    whole = f"{pod}-{entry}-"
    if len(whole) <= _MAX_GENERATE_NAME:
        return whole
    first, second = (part[: len(part) * _MAX_GENERATE_NAME // len(whole)] for part in (pod, entry))
    return f"{first.rstrip('.')}-{second}"


def claim_from(template: ResourceClaimTemplate, pod: Pod, entry: str) -> ResourceClaim:
    """Builds the pod's claim. The spec is copied undecoded, as its parameters may be any JSON."""
    given = template.spec.metadata
    metadata = ObjectMeta(
        generate_name=generate_name_for(pod.name, entry),
        labels=given.labels or None,
        annotations={**given.annotations, _POD_CLAIM_NAME: entry},
    )
    return with_owner(ResourceClaim(metadata=metadata, spec=template.spec.spec), pod)


class _Allowed(NamedTuple):
    """The gates DRAAdminAccess and DRAPrioritizedList."""

    admin_access: bool
    alternatives: bool

    def disabled_feature_in(self, claim: ResourceClaim) -> str | None:
        if not self.admin_access and resource_claims.has_admin_access(claim):
            return "admin access is requested"
        if not self.alternatives and any(r.first_available for r in claim.spec.devices.requests):
            return "template includes a prioritized list of subrequests"
        return None


def _matters_to_pods(old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
    """Ignores an added reservation, which does not affect a shared claim's other pods."""
    if old is None or new is None or (old.uid, old.owner_refs) != (new.uid, new.owner_refs):
        return True
    if (old.status.allocation is None) != (new.status.allocation is None):
        return True
    return not _consumers(old) <= _consumers(new)


def _consumers(claim: ResourceClaim) -> set[str]:
    return {each.uid for each in claim.status.reserved_for}


def _pods_using_claim(claim: ResourceClaim, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_CLAIM, claim.key)]


def _pods_using_template(template: ResourceClaimTemplate, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_TEMPLATE, template.key)]


class PodClaimsController(Controller[Pod]):
    """Creates a pod's claims, names them in its status, and reserves them once it has a node."""

    def __init__(
        self, *, allows_admin_access: bool = True, allows_alternatives: bool = True
    ) -> None:
        self._allowed = _Allowed(allows_admin_access, allows_alternatives)
        super().__init__(
            Pod,
            name="resource_claim",
            when=lambda _, new: new and entries_of(new),
            watches=[
                Watch(ResourceClaim, _pods_using_claim, when=_matters_to_pods),
                Watch(
                    ResourceClaimTemplate,
                    _pods_using_template,
                    when=lambda old, new: new and (not old or old.uid != new.uid),
                ),
            ],
            indexes=[
                Index(Pod, _BY_CLAIM, resource_claims.claim_keys),
                Index(Pod, _BY_TEMPLATE, resource_claims.template_keys),
            ],
            workers=50,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.metadata.deletion_timestamp or is_done(pod):
            return
        before = resource_claims.generated_names(pod)
        if await _is_ending_unseen(pod, before, ctx):
            return
        if (names := await _generate(pod, before, self._allowed, ctx)) is None:
            ctx.requeue_after(0)
        elif names != before:
            statuses = [{"name": entry, "resourceClaimName": name} for entry, name in names.items()]
            applied = Pod(
                metadata=ObjectMeta(name=pod.name, namespace=pod.namespace, uid=pod.uid),
                status=PodStatus.from_dict({"resourceClaimStatuses": statuses}),
            )
            await ctx.client.apply(
                applied, field_manager="ResourceClaimController", force=True, subresource="status"
            )
        elif pod.spec.node_name:
            await _reserve(pod, ctx)


async def _is_ending_unseen(pod: Pod, names: dict[str, str | None], ctx: Context) -> bool:
    """A claim that vanishes or loses its owner may be going with its pod, whose watch may lag."""
    owned = {claim.name for claim in ctx.caches.owned(ResourceClaim, pod)}
    if owned.issuperset(filter(None, names.values())):
        return False
    live = await get_live(ctx.client, pod)
    return live is None or bool(live.metadata.deletion_timestamp) or is_done(live)


async def _generate(
    pod: Pod, before: dict[str, str | None], allowed: _Allowed, ctx: Context
) -> dict[str, str | None] | None:
    """Creates missing claims, and returns the names for the pod's status, or None if more remain.

    An earlier reconcile may have created a claim and failed to write the status, so that claim is
    reused.
    """
    names, created, pacer = dict(before), 0, Pacer()
    owned = {claim.name: claim for claim in ctx.caches.owned(ResourceClaim, pod)}
    made = {
        c.metadata.annotations.get(_POD_CLAIM_NAME): c.name
        async for c in pacer.each(owned.values())
    }
    async for entry in pacer.each(entries_of(pod)):
        template = entry.resource_claim_template_name
        is_unneeded = entry.name in before and not before[entry.name]
        if not template or is_unneeded or before.get(entry.name) in owned:
            continue
        if entry.name in made:
            names[entry.name] = made[entry.name]
        elif created == _MAX_WRITES:
            return None
        else:
            names[entry.name] = (await _create(pod, entry.name, template, allowed, ctx)).name
            created += 1
    return names


async def _create(
    pod: Pod, entry: str, name: str, allowed: _Allowed, ctx: Context
) -> ResourceClaim:
    def report(problem: str) -> None:
        message = f"PodResourceClaim {entry}: {problem}"
        ctx.event(pod, "FailedResourceClaimCreation", message, warning=True)

    if (template := ctx.caches[ResourceClaimTemplate].get(f"{pod.namespace}/{name}")) is None:
        missing = f'resourceclaimtemplate.resource.k8s.io "{name}" not found'
        report(problem := f'resource claim template "{name}": {missing}')
        raise PermanentError(problem)
    claim = claim_from(template, pod, entry)
    if disabled := allowed.disabled_feature_in(claim):
        report(problem := f"{disabled}, but the feature is disabled")
        raise PermanentError(problem)
    try:
        created = await ctx.client.create(claim)
    except KubernetesError as error:
        metrics.count_creation(claim, "failure")
        report(f"create ResourceClaim: {error}")
        raise
    metrics.count_creation(claim, "success")
    return created


async def _reserve(pod: Pod, ctx: Context) -> None:
    """Reserves allocated claims for the pod. The scheduler does this unless the pod bypassed it."""
    consumer = ResourceClaimConsumerReference(resource="pods", name=pod.name, uid=pod.uid)
    written = 0
    async for key in Pacer().each(resource_claims.claim_keys(pod)):
        claim = ctx.caches[ResourceClaim].get(key)
        if claim is None or claim.status.allocation is None:
            continue
        consumers = claim.status.reserved_for
        if len(consumers) >= _MAX_CONSUMERS or pod.uid in _consumers(claim):
            continue
        if written == _MAX_WRITES:
            ctx.requeue_after(0)
            return
        status = claim.status.replace(reserved_for=[*consumers, consumer])
        await ctx.client.replace(claim.replace(status=status), subresource="status")
        written += 1


def _claims_of(pod: Pod, caches: Caches) -> list[str]:
    reserved = caches[ResourceClaim].by_index(CLAIMS_BY_CONSUMER.name, pod.uid)
    return [claim.key for claim in [*reserved, *caches.owned(ResourceClaim, pod)]]


def _has_ended(old: Pod | None, new: Pod | None) -> bool:
    if old is not None and (new is None or new.uid != old.uid):
        return True
    return (
        new is not None
        and is_done(new)
        and bool(entries_of(new) or resource_claims.extended_claim_name(new))
    )


class ClaimReleaseController(Controller[ResourceClaim]):
    """Removes finished pods from a claim's `reservedFor`, and deallocates it after the last one."""

    def __init__(self) -> None:
        super().__init__(
            ResourceClaim,
            name="resource_claim_release",
            watches=[Watch(Pod, _claims_of, when=_has_ended)],
            indexes=[CLAIMS_BY_CONSUMER],
            workers=50,
        )

    async def reconcile(self, claim: ResourceClaim, ctx: Context) -> None:
        before = claim.status.reserved_for
        consumers = [each for each in before if await _still_needs(each, claim, ctx)]
        released = len(consumers) < len(before)
        # A claim that is allocated but was never reserved is still being scheduled, so it is kept.
        has_finalizer = _SCHEDULER_FINALIZER in claim.metadata.finalizers
        deallocate = has_finalizer and not consumers and (released or is_being_deleted(claim))
        with unless_gone(claim):
            if released or (deallocate and claim.status.allocation):
                # `set_status` would decode the opaque parameters to compare them.
                status = claim.status.replace(reserved_for=consumers)
                status = status.replace(allocation=None) if deallocate else status
                claim = await ctx.client.replace(claim.replace(status=status), subresource="status")
            if deallocate:
                others = [n for n in claim.metadata.finalizers if n != _SCHEDULER_FINALIZER]
                await put_finalizers(claim, others, ctx)
            elif not consumers and not is_being_deleted(claim):
                await _delete_if_owner_is_done(claim, ctx)


async def _delete_if_owner_is_done(claim: ResourceClaim, ctx: Context) -> None:
    """Leaves a claim whose owner is gone to the garbage collector."""
    owner = claim.controller_ref
    if owner is None or (owner.api_version, owner.kind) != ("v1", "Pod"):
        return
    cached = ctx.caches[Pod].get(f"{claim.namespace}/{owner.name}")
    if cached is None or cached.uid != owner.uid or not is_done(cached):
        return
    live = await get_live(ctx.client, cached)
    # With that finalizer, the pod's deletion is meant to leave its claims.
    if live is not None and is_done(live) and "orphan" not in live.metadata.finalizers:
        await delete(ctx.client, claim)


async def _still_needs(
    consumer: ResourceClaimConsumerReference, claim: ResourceClaim, ctx: Context
) -> bool:
    """Only the server can say that it does not, since the device may then go to another pod."""

    def is_running(pod: Pod | None) -> bool:
        return pod is not None and pod.uid == consumer.uid and not is_done(pod)

    if not is_pod(consumer) or is_running(
        ctx.caches[Pod].get(f"{claim.namespace}/{consumer.name}")
    ):
        return True
    # The client raises ValueError for a name that no pod can have.
    with suppress(ValueError):
        if is_running(await get_named(ctx.client, Pod, consumer.name, claim.namespace)):
            ctx.requeue_after(_RECHECK_SECONDS)
            return True
    return False
