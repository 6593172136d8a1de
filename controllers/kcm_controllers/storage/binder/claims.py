"""Reconciles PersistentVolumeClaims: binds each to a volume, or asks for one to be provisioned."""

from contextlib import suppress

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.common.live import get_named
from kcm_controllers.common.pods import has_finished
from kcm_controllers.storage import in_tree
from kcm_controllers.storage.binder import binding, matching
from kcm_controllers.storage.binder.binding import bind, is_bound, set_unbound
from kcm_controllers.storage.binder.matching import class_of, default_class, names_a_class
from kcm_controllers.storage.binder.metrics import VolumeOperations, counting_default_class
from kcm_controllers.storage.in_tree import PROVISIONER, migrated_claim
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, claim_keys
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.client import KubernetesError
from pyinformer.runtime import Caches, Pacer
from pyinformer.workqueue import ExponentialRateLimiter

# Events expire after an hour, so a pending claim's Event is repeated at this interval.
_REMIND_SECONDS = 900
_RECHECK_SECONDS = 15
_DATA_IS_LOST = "Data on the volume is lost!"

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def _waiting_for(storage_class: StorageClass, caches: Caches) -> list[str]:
    """Returns the class's unbound claims, and those with no class, as it may be the new default."""
    return binding.keys_waiting_in(storage_class.name, caches) + binding.keys_waiting_in("", caches)


def _claims_of(pod: Pod, caches: Caches) -> list[str]:
    claims = map(caches[PersistentVolumeClaim].get, claim_keys(pod))
    return [claim.key for claim in claims if claim is not None and not is_bound(claim)]


class ClaimBinder(Controller[PersistentVolumeClaim]):
    def __init__(self, *, provisioning: bool = True) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="persistentvolume-controller",
            watches=[
                Watch(PersistentVolume, binding.claim_keys_for),
                Watch(
                    PersistentVolume,
                    self._requeue_unmatched,
                    when=lambda _, new: new and matching.is_free(new),
                ),
                Watch(StorageClass, _waiting_for),
                Watch(
                    Pod,
                    _claims_of,
                    when=lambda old, new: not old and new and not new.spec.node_name,
                ),
            ],
            indexes=[
                binding.VOLUMES_BY_CLAIM,
                binding.FREE_BY_CLASS,
                binding.CLAIMS_BY_VOLUME,
                binding.WAITING_BY_CLASS,
                PODS_BY_CLAIM,
            ],
            workers=10,
            rate_limiter=ExponentialRateLimiter(maximum=_RECHECK_SECONDS),
        )
        self._provisioning = provisioning
        self._operations = VolumeOperations()
        # These volumes were chosen for a claim, but the cache still shows them as free. The value
        # is the resourceVersion at which each was chosen.
        self._assumed: dict[str, str] = {}
        # These are the claims that no free volume matched, by class. Each is requeued once, however
        # many volumes become free before its next reconcile.
        self._unmatched: dict[str, set[str]] = {}
        self._classes: dict[str, str] = {}

    def _requeue_unmatched(self, volume: PersistentVolume, caches: Caches) -> list[str]:
        return sorted(self._unmatched.pop(matching.class_of(volume), ()))

    def _forget(self, key: str) -> None:
        if (name := self._classes.pop(key, None)) in self._unmatched:
            self._unmatched[name].discard(key)
            if not self._unmatched[name]:
                del self._unmatched[name]

    async def deleted(self, key: str, ctx: Context) -> None:
        self._forget(key)
        self._operations.end(key)

    async def reconcile(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        try:
            await self._sync(claim, ctx)
        except KubernetesError:
            self._operations.failed(claim.key)
            raise

    async def _sync(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        self._forget(claim.key)
        if (migrated := migrated_claim(claim)) is not claim:
            claim = await ctx.client.replace(migrated)
        if is_bound(claim):
            self._operations.succeeded(claim.key)
            await _sync_bound(claim, ctx)
            return
        ctx.requeue_after(_REMIND_SECONDS)
        if claim.spec.volume_name:
            await _bind_to_named_volume(claim, ctx)
        elif (volume := await self._choose(claim, ctx)) is not None:
            self._assumed[volume.name] = volume.resource_version
            try:
                await bind(claim, volume, ctx)
            except Exception:
                self._assumed.pop(volume.name, None)
                raise
        else:
            _report_wrong_modes(claim, ctx)
            await _handle_unmatched(claim, ctx, self._operations if self._provisioning else None)

    async def _choose(self, claim: PersistentVolumeClaim, ctx: Context) -> PersistentVolume | None:
        reserved = matching.reserved_match(claim, binding.volumes_reserved_for(claim, ctx.caches))
        if reserved is not None or waits_for_a_pod(claim, ctx):
            return reserved
        name = self._classes[claim.key] = matching.class_of(claim)
        self._unmatched.setdefault(name, set()).add(claim.key)
        volumes = ctx.caches[PersistentVolume]
        if not (free := volumes.by_index(binding.FREE_BY_CLASS.name, name)):
            return None
        # A claim's selector and access modes may be as long as any object.
        size = len(free) * (1 + len(claim.spec.to_json()) // 1000)
        suitable = await decide(size, matching.matches, claim, free)
        self._assumed = {
            assumed: version
            for assumed, version in self._assumed.items()
            if (cached := volumes.get(assumed)) and cached.resource_version == version
        }
        for volume in suitable:
            if volume.name not in self._assumed and volumes.get(volume.name) is volume:
                return volume
        if suitable:
            # Another claim's binding may still fail, and no event would say that its volume is
            # free.
            ctx.requeue_after(_RECHECK_SECONDS)
        return None


def _report_wrong_modes(claim: PersistentVolumeClaim, ctx: Context) -> None:
    """Warns of a volume that was provisioned for the claim with the wrong `volumeMode`."""
    for volume in binding.volumes_reserved_for(claim, ctx.caches):
        is_provisioned_for_claim = volume.spec.claim_ref and volume.spec.claim_ref.uid == claim.uid
        if is_provisioned_for_claim and matching.modes_differ(volume, claim):
            for about, one, other in (
                (claim, f' "{volume.name}"', ""),
                (volume, "", f' "{claim.name}"'),
            ):
                message = (
                    f"Cannot bind PersistentVolume{one} to requested PersistentVolumeClaim{other} "
                    "due to incompatible volumeMode."
                )
                ctx.event(about, "VolumeMismatch", message, warning=True)


async def _bind_to_named_volume(claim: PersistentVolumeClaim, ctx: Context) -> None:
    name = claim.spec.volume_name
    if (volume := ctx.caches[PersistentVolume].get(name)) is None:
        pass
    elif volume.spec.claim_ref is None and (problem := matching.mismatch(volume, claim)):
        message = f'Cannot bind to requested volume "{name}": {problem}'
        ctx.event(claim, "VolumeMismatch", message, warning=True)
    elif volume.spec.claim_ref is None or matching.is_reserved_for(volume, claim):
        await bind(claim, volume, ctx)
        return
    else:
        message = f'volume "{name}" already bound to a different claim.'
        ctx.event(claim, "FailedBinding", message, warning=True)
    await set_unbound(claim, "Pending", ctx)


def lost_event(
    claim: PersistentVolumeClaim, volume: PersistentVolume | None
) -> tuple[str, str] | None:
    """Returns the Event's reason and message if a bound claim no longer has its volume."""
    if not claim.spec.volume_name:
        return "ClaimLost", f"Bound claim has lost reference to PersistentVolume. {_DATA_IS_LOST}"
    if volume is None:
        return "ClaimLost", f"Bound claim has lost its PersistentVolume. {_DATA_IS_LOST}"
    if volume.spec.claim_ref is not None and volume.spec.claim_ref.uid != claim.uid:
        message = "Two claims are bound to the same volume, this one is bound incorrectly"
        return "ClaimMisbound", message
    return None


async def _sync_bound(claim: PersistentVolumeClaim, ctx: Context) -> None:
    name = claim.spec.volume_name
    volume = ctx.caches[PersistentVolume].get(name)
    if lost_event(claim, volume) and claim.status.phase != "Lost":
        # The cache may be stale, so the server is asked before a claim is marked Lost.
        volume = None
        with suppress(ValueError):
            volume = await get_named(ctx.client, PersistentVolume, name)
        if volume is not None:
            ctx.requeue_after(_RECHECK_SECONDS)
    if lost := lost_event(claim, volume):
        await set_unbound(claim, "Lost", ctx)
        if claim.status.phase != "Lost":
            ctx.event(claim, *lost, warning=True)
    elif volume is not None:
        await bind(claim, volume, ctx)


def waits_for_a_pod(claim: PersistentVolumeClaim, ctx: Context) -> bool:
    """Returns whether the class leaves it to the scheduler to choose a volume or a node."""
    found = ctx.caches[StorageClass].get(class_of(claim))
    return found is not None and found.volume_binding_mode == "WaitForFirstConsumer"


async def _handle_unmatched(
    claim: PersistentVolumeClaim, ctx: Context, provisioning: VolumeOperations | None
) -> None:
    """Gives a claim with no volume the default class, a provisioner, or an explanatory Event.

    `provisioning` is None if dynamic provisioning is off.
    """
    if not names_a_class(claim) and (default := default_class(ctx.caches[StorageClass].list())):
        with counting_default_class():
            await ctx.client.replace(claim.merge({"spec": {"storageClassName": default.name}}))
        return
    await set_unbound(claim, "Pending", ctx)
    if waits_for_a_pod(claim, ctx) and _SELECTED_NODE not in claim.metadata.annotations:
        await _report_consumers(claim, ctx)
    elif not class_of(claim):
        message = "no persistent volumes available for this claim and no storage class is set"
        ctx.event(claim, "FailedBinding", message)
    elif provisioning:
        await _request_provisioning(claim, ctx, provisioning)


async def _report_consumers(claim: PersistentVolumeClaim, ctx: Context) -> None:
    pods = ctx.caches[Pod].by_index(PODS_BY_CLAIM.name, claim.key)
    unscheduled = (pod async for pod in Pacer().each(pods) if not pod.spec.node_name)
    if names := sorted([pod.name async for pod in unscheduled if not has_finished(pod)]):
        who = f"pod{'s' if len(names) > 1 else ''} {','.join(names)}"
        ctx.event(claim, "WaitForPodScheduled", f"waiting for {who} to be scheduled")
    else:
        message = "waiting for first consumer to be created before binding"
        ctx.event(claim, "WaitForFirstConsumer", message)


async def _request_provisioning(
    claim: PersistentVolumeClaim, ctx: Context, operations: VolumeOperations
) -> None:
    name = class_of(claim)
    if (found := ctx.caches[StorageClass].get(name)) is None:
        problem = f'storageclass.storage.k8s.io "{name}" not found'
    elif found.provisioner == _NO_PROVISIONER:
        problem = f"no volume plugin matched name: {_NO_PROVISIONER}"
    elif in_tree.is_in_tree(found.provisioner) and found.provisioner not in in_tree.DRIVERS:
        problem = in_tree.unsupported(f"provisioning by {found.provisioner}")
    else:
        provisioner = in_tree.DRIVERS.get(found.provisioner, found.provisioner)
        operations.start(claim.key, provisioner, "provision")
        annotations = dict.fromkeys(PROVISIONER, provisioner)
        if claim.metadata.annotations.get(PROVISIONER[0]) != provisioner:
            await ctx.client.replace(claim.merge({"metadata": {"annotations": annotations}}))
            return  # That write triggers another reconcile.
        message = (
            "Waiting for a volume to be created either by the external provisioner "
            f"'{provisioner}' or manually by the system administrator. If volume creation "
            "is delayed, please verify that the provisioner is running and correctly registered."
        )
        ctx.event(claim, "ExternalProvisioning", message)
        return
    ctx.event(claim, "ProvisioningFailed", problem, warning=True)
