"""Creates the claim of each of a pod's ephemeral volumes."""

from kcm_controllers.refusals import namespace_is_terminating
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, claim_name, was_made_for
from pyinformer import Context, Controller, PermanentError, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod, Volume
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import ApiError
from pyinformer.runtime import Caches


def claim_for(pod: Pod, volume: Volume) -> PersistentVolumeClaim | None:
    if volume.ephemeral is None or (template := volume.ephemeral.volume_claim_template) is None:
        return None
    metadata = ObjectMeta(
        name=claim_name(pod, volume),
        labels=template.metadata.labels or None,
        annotations=template.metadata.annotations or None,
    )
    return with_owner(PersistentVolumeClaim(metadata=metadata, spec=template.spec), pod)


def _is_new_with_volumes(old: Pod | None, new: Pod | None) -> bool:
    """A pod's volumes never change."""
    return old is None and new is not None and any(v.ephemeral for v in new.spec.volumes)


def _pods_naming(claim: PersistentVolumeClaim, caches: Caches) -> list[str]:
    return [pod.key for pod in caches[Pod].by_index(PODS_BY_CLAIM.name, claim.key)]


class EphemeralVolumeController(Controller[Pod]):
    def __init__(self) -> None:
        super().__init__(
            Pod,
            name="ephemeral_volume",
            when=_is_new_with_volumes,
            watches=[
                Watch(
                    PersistentVolumeClaim,
                    _pods_naming,
                    when=lambda old, new: old and (not new or old.owner_refs != new.owner_refs),
                )
            ],
            indexes=[PODS_BY_CLAIM],
        )

    async def reconcile(self, pod: Pod, ctx: Context) -> None:
        if pod.metadata.deletion_timestamp:
            return
        for volume in pod.spec.volumes:
            if wanted := claim_for(pod, volume):
                await _ensure(pod, volume, wanted, ctx)


async def _ensure(pod: Pod, volume: Volume, wanted: PersistentVolumeClaim, ctx: Context) -> None:
    def report(problem: str) -> None:
        ctx.event(pod, "FailedBinding", f"ephemeral volume {volume.name}: {problem}", warning=True)

    if (found := ctx.caches[PersistentVolumeClaim].get(wanted.key)) is None:
        try:
            await ctx.client.create(wanted)
        except ApiError as error:
            if not namespace_is_terminating(error):
                report(f"create PVC {wanted.name}: {error}")
                raise
    elif not was_made_for(found, pod):
        report(problem := f"PVC {found.key} was not created for pod {pod.key} (pod is not owner)")
        raise PermanentError(problem)
