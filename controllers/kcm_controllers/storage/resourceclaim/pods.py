"""A pod's side: its claims exist, are named in its status, and are reserved once it has a node."""

from kcm_controllers.storage.resourceclaim.references import is_done, name_of_claim
from pyinformer import Context, Controller, Index, PermanentError, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import Pod, PodResourceClaim, PodResourceClaimStatus, PodStatus
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.resource.v1 import (
    ResourceClaim,
    ResourceClaimConsumerReference,
    ResourceClaimTemplate,
)
from pyinformer.client import ApiError
from pyinformer.runtime import Caches

_ENTRY = "resource.kubernetes.io/pod-claim-name"
_BY_CLAIM, _BY_TEMPLATE = "resource-claims", "resource-claim-templates"
_LONGEST_STEM = 57
_MOST_CONSUMERS = 256


def name_stem(pod: str, entry: str) -> str:
    """Both parts are cut in proportion, where the server would cut only the second."""
    whole = f"{pod}-{entry}-"
    if len(whole) <= _LONGEST_STEM:
        return whole
    first, second = (part[: len(part) * _LONGEST_STEM // len(whole)] for part in (pod, entry))
    return f"{first.rstrip('.')}-{second}"


def claim_from(template: ResourceClaimTemplate, pod: Pod, entry: str) -> ResourceClaim:
    given = template.spec.metadata
    metadata = ObjectMeta(
        generate_name=name_stem(pod.name, entry),
        labels=given.labels or None,
        annotations={**given.annotations, _ENTRY: entry},
    )
    return with_owner(ResourceClaim(metadata=metadata, spec=template.spec.spec), pod)


def _claim_keys(pod: Pod) -> list[str]:
    names = (name_of_claim(pod, entry) for entry in pod.spec.resource_claims)
    return [f"{pod.namespace}/{name}" for name in names if name]


def _template_keys(pod: Pod) -> list[str]:
    names = (entry.resource_claim_template_name for entry in pod.spec.resource_claims)
    return [f"{pod.namespace}/{name}" for name in names if name]


def _users(claim: ResourceClaim, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_CLAIM, claim.key)]


def _instances(template: ResourceClaimTemplate, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(_BY_TEMPLATE, template.key)]


class PodClaimsController(Controller[Pod]):
    def __init__(self) -> None:
        super().__init__(
            Pod,
            name="resource_claim",
            when=lambda _, new: new and new.spec.resource_claims,
            watches=[Watch(ResourceClaim, _users), Watch(ResourceClaimTemplate, _instances)],
            indexes=[Index(Pod, _BY_CLAIM, _claim_keys), Index(Pod, _BY_TEMPLATE, _template_keys)],
            workers=50,
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.metadata.deletion_timestamp or is_done(pod):
            return
        statuses = {each.name: each for each in pod.status.resource_claim_statuses}
        for entry in pod.spec.resource_claims:
            # A status that names no claim says that none is needed.
            unneeded = entry.name in statuses and not name_of_claim(pod, entry)
            if entry.resource_claim_template_name and not unneeded:
                name = (await _generated(pod, entry, ctx)).name
                if name != name_of_claim(pod, entry):
                    statuses[entry.name] = PodResourceClaimStatus(
                        name=entry.name, resource_claim_name=name
                    )
        if tuple(statuses.values()) != pod.status.resource_claim_statuses:
            applied = Pod(
                metadata=ObjectMeta(name=pod.name, namespace=pod.namespace, uid=pod.uid),
                status=PodStatus(resource_claim_statuses=list(statuses.values())),
            )
            await ctx.client.apply(
                applied, field_manager="ResourceClaimController", force=True, subresource="status"
            )
        elif pod.spec.node_name:
            await _reserve(pod, ctx)


async def _generated(pod: Pod, entry: PodResourceClaim, ctx: Context) -> ResourceClaim:
    """The pod's claim for `entry`, which may have been made without the status being written."""

    def report(problem: str) -> None:
        message = f"PodResourceClaim {entry.name}: {problem}"
        ctx.event(pod, "FailedResourceClaimCreation", message, warning=True)

    owned, named = ctx.caches.owned(ResourceClaim, pod), name_of_claim(pod, entry)
    found = [claim for claim in owned if claim.name == named]
    found += [claim for claim in owned if claim.metadata.annotations.get(_ENTRY) == entry.name]
    if found:
        return found[0]
    name = entry.resource_claim_template_name
    if (template := ctx.caches[ResourceClaimTemplate].get(f"{pod.namespace}/{name}")) is None:
        missing = f'resourceclaimtemplate.resource.k8s.io "{name}" not found'
        report(problem := f'resource claim template "{name}": {missing}')
        raise PermanentError(problem)
    try:
        return await ctx.client.create(claim_from(template, pod, entry.name))
    except ApiError as error:
        report(f"create ResourceClaim: {error}")
        raise


async def _reserve(pod: Pod, ctx: Context) -> None:
    """The scheduler does this, but not for a pod that was given its node by hand."""
    consumer = ResourceClaimConsumerReference(resource="pods", name=pod.name, uid=pod.uid)
    for key in dict.fromkeys(_claim_keys(pod)):
        claim = ctx.caches[ResourceClaim].get(key)
        if claim is None or claim.status.allocation is None:
            continue
        consumers = claim.status.reserved_for
        if len(consumers) < _MOST_CONSUMERS and all(each.uid != pod.uid for each in consumers):
            await ctx.set_status(claim, claim.status.replace(reserved_for=[*consumers, consumer]))
