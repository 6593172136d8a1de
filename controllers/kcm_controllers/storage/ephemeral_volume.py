"""Creates the claim of each of a pod's ephemeral volumes."""

from kcm_controllers.common.metrics import counter
from kcm_controllers.common.writes import namespace_is_terminating
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, is_owned_by, volume_summaries
from pyinformer import Context, Controller, PermanentError, Watch
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod, Volume
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches, Pacer

# A reconcile creates at most this many, or a few pods with thousands would hold every worker.
_MAX_CREATES = 10

_PREFIX = "ephemeral_volume_controller_create"
_CREATES = counter(f"{_PREFIX}_total", "Requests to create a claim.").labels()
_FAILURES = counter(f"{_PREFIX}_failures_total", "Those that failed.").labels()


def claim_for(pod: Pod, volume: Volume) -> PersistentVolumeClaim:
    assert volume.ephemeral is not None
    template = volume.ephemeral.volume_claim_template
    assert template is not None, "the server requires it"
    metadata = ObjectMeta(
        name=f"{pod.name}-{volume.name}",
        labels=template.metadata.labels or None,
        annotations=template.metadata.annotations or None,
    )
    return with_owner(PersistentVolumeClaim(metadata=metadata, spec=template.spec), pod)


def _is_new_with_volumes(old: Pod | None, new: Pod | None) -> bool:
    """Passes only new pods with ephemeral volumes, since a pod's volumes cannot change."""
    if new is None or (old is not None and old.uid == new.uid):
        return False
    return any(each.ephemeral for each in volume_summaries(new))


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
        created = 0
        async for position, volume in Pacer().each(enumerate(volume_summaries(pod))):
            if volume.ephemeral is None:
                continue
            found = ctx.caches[PersistentVolumeClaim].get(f"{pod.key}-{volume.name}")
            if found is not None:
                if not is_owned_by(found, pod):
                    problem = (
                        f"PVC {found.key} was not created for pod {pod.key} (pod is not owner)"
                    )
                    _report(pod, volume.name, problem, ctx)
                    raise PermanentError(problem)
            elif created == _MAX_CREATES:
                ctx.requeue_after(0)
                return
            elif await _create(pod, pod.spec.volumes[position], ctx):
                created += 1
            else:
                return


def _report(pod: Pod, volume: str, problem: str, ctx: Context) -> None:
    ctx.event(pod, "FailedBinding", f"ephemeral volume {volume}: {problem}", warning=True)


async def _create(pod: Pod, volume: Volume, ctx: Context) -> bool:
    """Creates the volume's claim. Returns False if the namespace is terminating."""
    claim = claim_for(pod, volume)
    _CREATES.value += 1
    try:
        await ctx.client.create(claim)
    except KubernetesError as error:
        _FAILURES.value += 1
        if namespace_is_terminating(error):
            return False
        _report(pod, volume.name, f"create PVC {claim.name}: {error}", ctx)
        raise
    return True
