"""A pod's side: its claims exist, are named in its status, and are reserved once it has a node."""

from kcm_controllers.storage.resourceclaim import references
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

_ENTRY = "resource.kubernetes.io/pod-claim-name"
_BY_CLAIM, _BY_TEMPLATE = "resource-claims", "resource-claim-templates"
_LONGEST_STEM = 57
_MAX_CONSUMERS = 256
# A reconcile writes only so many claims, or a few pods with thousands would hold every worker.
_MAX_WRITES = 10


def name_stem(pod: str, entry: str) -> str:
    """Both parts are cut in proportion, where the server would cut only the second."""
    whole = f"{pod}-{entry}-"
    if len(whole) <= _LONGEST_STEM:
        return whole
    first, second = (part[: len(part) * _LONGEST_STEM // len(whole)] for part in (pod, entry))
    return f"{first.rstrip('.')}-{second}"


def claim_from(template: ResourceClaimTemplate, pod: Pod, entry: str) -> ResourceClaim:
    """The spec is copied as bytes, since its opaque parameters may be any JSON."""
    given = template.spec.metadata
    metadata = ObjectMeta(
        generate_name=name_stem(pod.name, entry),
        labels=given.labels or None,
        annotations={**given.annotations, _ENTRY: entry},
    )
    return with_owner(ResourceClaim(metadata=metadata, spec=template.spec.spec), pod)


def _matters_to_pods(old: ResourceClaim | None, new: ResourceClaim | None) -> bool:
    """One more reservation of a shared claim is nothing to its other pods."""
    if old is None or new is None or (old.uid, old.owner_refs) != (new.uid, new.owner_refs):
        return True
    if (old.status.allocation is None) != (new.status.allocation is None):
        return True
    return not _consumers(old) <= _consumers(new)


def _consumers(claim: ResourceClaim) -> set[str]:
    return {each.uid for each in claim.status.reserved_for}


def _users(claim: ResourceClaim, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_CLAIM, claim.key)]


def _instances(template: ResourceClaimTemplate, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_TEMPLATE, template.key)]


class PodClaimsController(Controller[Pod]):
    def __init__(self) -> None:
        super().__init__(
            Pod,
            name="resource_claim",
            when=lambda _, new: new and references.entries_of(new),
            watches=[
                Watch(ResourceClaim, _users, when=_matters_to_pods),
                Watch(
                    ResourceClaimTemplate,
                    _instances,
                    when=lambda old, new: new and (not old or old.uid != new.uid),
                ),
            ],
            indexes=[
                Index(Pod, _BY_CLAIM, references.claim_keys),
                Index(Pod, _BY_TEMPLATE, references.template_keys),
            ],
            workers=50,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.metadata.deletion_timestamp or references.is_done(pod):
            return
        before = references.generated_names(pod)
        if (names := await _generate(pod, before, ctx)) is None:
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


async def _generate(
    pod: Pod, before: dict[str, str | None], ctx: Context
) -> dict[str, str | None] | None:
    """Returns the names for the pod's status, or None if more claims remain to be created.

    A claim may have been made without the status being written.
    """
    names, created, pacer = dict(before), 0, Pacer()
    owned = {claim.name: claim for claim in ctx.caches.owned(ResourceClaim, pod)}
    made = {c.metadata.annotations.get(_ENTRY): c.name async for c in pacer.each(owned.values())}
    async for entry in pacer.each(references.entries_of(pod)):
        template = entry.resource_claim_template_name
        is_unneeded = entry.name in before and not before[entry.name]
        if not template or is_unneeded or before.get(entry.name) in owned:
            continue
        if entry.name in made:
            names[entry.name] = made[entry.name]
        elif created == _MAX_WRITES:
            return None
        else:
            names[entry.name] = (await _create(pod, entry.name, template, ctx)).name
            created += 1
    return names


async def _create(pod: Pod, entry: str, name: str, ctx: Context) -> ResourceClaim:
    def report(problem: str) -> None:
        message = f"PodResourceClaim {entry}: {problem}"
        ctx.event(pod, "FailedResourceClaimCreation", message, warning=True)

    if (template := ctx.caches[ResourceClaimTemplate].get(f"{pod.namespace}/{name}")) is None:
        missing = f'resourceclaimtemplate.resource.k8s.io "{name}" not found'
        report(problem := f'resource claim template "{name}": {missing}')
        raise PermanentError(problem)
    try:
        return await ctx.client.create(claim_from(template, pod, entry))
    except KubernetesError as error:
        report(f"create ResourceClaim: {error}")
        raise


async def _reserve(pod: Pod, ctx: Context) -> None:
    """The scheduler does this, but not for a pod that was given its node by hand."""
    consumer = ResourceClaimConsumerReference(resource="pods", name=pod.name, uid=pod.uid)
    written = 0
    async for key in Pacer().each(references.claim_keys(pod)):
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
