"""How many pods the owners of a budget's pods want."""

from collections.abc import Iterable
from typing import Any

from kcm_controllers.policy.kind_finder import KindFinder, UnknownKind, qualified, scale_of
from pyinformer import Context
from pyinformer.api.apps.v1 import Deployment, ReplicaSet, StatefulSet
from pyinformer.api.autoscaling.v1 import Scale
from pyinformer.api.core.v1 import Pod, ReplicationController
from pyinformer.api.meta.v1 import OwnerReference
from pyinformer.client import NotFound
from pyinformer.runtime import Caches, Pacer

Workload = Deployment | ReplicaSet | StatefulSet | ReplicationController
WORKLOADS: tuple[type[Any], ...] = (Deployment, ReplicaSet, StatefulSet, ReplicationController)

_BY_NAME = {(kind.resource_type.group, kind.resource_type.kind): kind for kind in WORKLOADS}


async def total_scale(pods: Iterable[Pod], kinds: KindFinder, ctx: Context) -> int:
    """Each owner counts once. Raises `ValueError` for one that is gone or has no scale."""
    scales: dict[str, int] = {}
    seen: set[str] = set()
    async for pod in Pacer().each(pods):
        if (reference := pod.controller_ref) is None or reference.uid in seen:
            continue
        seen.add(reference.uid)
        owner = _cached(reference, pod.namespace, ctx.caches) or await _live(
            reference, pod.namespace, kinds, ctx
        )
        if owner is None:
            raise ValueError(f'found no controllers for pod "{pod.name}"')
        scales[owner.uid] = owner.spec.replicas or 0
    return sum(scales.values())


def _cached(reference: OwnerReference, namespace: str, caches: Caches) -> Workload | None:
    """A Deployment stands in for its ReplicaSets, whose sum is too high during a rollout."""
    kind = _BY_NAME.get((reference.api_version.rpartition("/")[0], reference.kind))
    owner: Workload | None = caches[kind].get(f"{namespace}/{reference.name}") if kind else None
    if owner is None or owner.uid != reference.uid:
        return None
    if kind is ReplicaSet and (above := owner.controller_ref) and above.kind == "Deployment":
        return _cached(above, namespace, caches) or owner
    return owner


async def _live(
    reference: OwnerReference, namespace: str, kinds: KindFinder, ctx: Context
) -> Scale | None:
    try:
        kind = await kinds.find(ctx.client, reference.api_version, reference.kind)
    except UnknownKind:
        raise UnknownKind(
            f'no matches for kind "{reference.kind}" in version "{reference.api_version}"'
        ) from None
    if "scale" not in kind.subresources:
        name = qualified(kind.resource_type)
        raise ValueError(f"{name} does not implement the scale subresource")
    try:
        scale = await scale_of(ctx.client, kind, namespace, reference.name).get(Scale)
    except NotFound:
        return None
    return scale if scale.uid == reference.uid else None
