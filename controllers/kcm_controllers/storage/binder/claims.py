"""A claim's side of binding."""

from contextlib import suppress

from kcm_controllers.common.large_inputs import decide
from kcm_controllers.storage.binder import lookups, matching, waiting
from kcm_controllers.storage.binder.binding import bind, is_bound, set_unbound
from kcm_controllers.storage.binder.migration import migrated_claim
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM, claim_keys
from pyinformer import Context, Controller, Watch
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.client import NotFound
from pyinformer.runtime import Caches
from pyinformer.workqueue import ExponentialRateLimiter

# Events expire after an hour, and a claim that waits should go on saying why.
_REMIND_SECONDS = 900
_LOOK_AGAIN_SECONDS = 15
_DATA_IS_LOST = "Data on the volume is lost!"


def _waiting_for(storage_class: StorageClass, caches: Caches) -> list[str]:
    """It may be the new default, too."""
    return lookups.keys_waiting_in(storage_class.name, caches) + lookups.keys_waiting_in("", caches)


def _claims_of(pod: Pod, caches: Caches) -> list[str]:
    claims = map(caches[PersistentVolumeClaim].get, claim_keys(pod))
    return [claim.key for claim in claims if claim is not None and not is_bound(claim)]


class ClaimBinder(Controller[PersistentVolumeClaim]):
    def __init__(self, *, provisioning: bool = True) -> None:
        super().__init__(
            PersistentVolumeClaim,
            name="persistentvolume-controller",
            watches=[
                Watch(PersistentVolume, lookups.keys_concerned_by),
                Watch(
                    PersistentVolume, self._wake, when=lambda _, new: new and matching.is_free(new)
                ),
                Watch(StorageClass, _waiting_for),
                Watch(
                    Pod,
                    _claims_of,
                    when=lambda old, new: not old and new and not new.spec.node_name,
                ),
            ],
            indexes=[
                lookups.VOLUMES_BY_CLAIM,
                lookups.FREE_BY_CLASS,
                lookups.CLAIMS_BY_VOLUME,
                lookups.WAITING_BY_CLASS,
                PODS_BY_CLAIM,
            ],
            workers=10,
            rate_limiter=ExponentialRateLimiter(maximum=_LOOK_AGAIN_SECONDS),
        )
        self._provisioning = provisioning
        # The volumes given away that the cache still shows as free, each at that version.
        self._given: dict[str, str] = {}
        # By class, the claims that no free volume suited. Each is woken once, however many
        # volumes become free before it is reconciled again.
        self._unmatched: dict[str, set[str]] = {}
        self._classes: dict[str, str] = {}

    def _wake(self, volume: PersistentVolume, caches: Caches) -> list[str]:
        return sorted(self._unmatched.pop(matching.class_of(volume), ()))

    def _forget(self, key: str) -> None:
        if (name := self._classes.pop(key, None)) in self._unmatched:
            self._unmatched[name].discard(key)
            if not self._unmatched[name]:
                del self._unmatched[name]

    async def deleted(self, key: str, ctx: Context) -> None:
        self._forget(key)

    async def reconcile(self, claim: PersistentVolumeClaim, ctx: Context) -> None:
        self._forget(claim.key)
        if (migrated := migrated_claim(claim)) is not claim:
            claim = await ctx.client.replace(migrated)
        if is_bound(claim):
            await _keep_bound(claim, ctx)
            return
        ctx.requeue_after(_REMIND_SECONDS)
        if claim.spec.volume_name:
            await _bind_as_asked(claim, ctx)
        elif (volume := await self._choose(claim, ctx)) is not None:
            self._given[volume.name] = volume.resource_version
            try:
                await bind(claim, volume, ctx)
            except Exception:
                self._given.pop(volume.name, None)
                raise
        else:
            _report_wrong_modes(claim, ctx)
            await waiting.attend(claim, ctx, provisioning=self._provisioning)

    async def _choose(self, claim: PersistentVolumeClaim, ctx: Context) -> PersistentVolume | None:
        reserved = matching.reserved_match(claim, lookups.volumes_meant_for(claim, ctx.caches))
        if reserved is not None or waiting.waits_for_a_pod(claim, ctx):
            return reserved
        name = self._classes[claim.key] = matching.class_of(claim)
        self._unmatched.setdefault(name, set()).add(claim.key)
        volumes = ctx.caches[PersistentVolume]
        if not (free := volumes.by_index(lookups.FREE_BY_CLASS.name, name)):
            return None
        # A claim's selector and access modes may be as long as any object.
        size = len(free) * (1 + len(claim.spec.to_json()) // 1000)
        suitable = await decide(size, matching.matches, claim, free)
        self._given = {
            given: version
            for given, version in self._given.items()
            if (cached := volumes.get(given)) and cached.resource_version == version
        }
        for volume in suitable:
            if volume.name not in self._given and volumes.get(volume.name) is volume:
                return volume
        if suitable:
            # Another claim's binding may yet fail and leave its volume as it is.
            ctx.requeue_after(_LOOK_AGAIN_SECONDS)
        return None


def _report_wrong_modes(claim: PersistentVolumeClaim, ctx: Context) -> None:
    """Such a volume comes from a provisioner that ignored the claim's mode."""
    for volume in lookups.volumes_meant_for(claim, ctx.caches):
        made_for_it = volume.spec.claim_ref and volume.spec.claim_ref.uid == claim.uid
        if made_for_it and matching.modes_differ(volume, claim):
            for about, one, other in (
                (claim, f' "{volume.name}"', ""),
                (volume, "", f' "{claim.name}"'),
            ):
                message = (
                    f"Cannot bind PersistentVolume{one} to requested PersistentVolumeClaim{other} "
                    "due to incompatible volumeMode."
                )
                ctx.event(about, "VolumeMismatch", message, warning=True)


async def _bind_as_asked(claim: PersistentVolumeClaim, ctx: Context) -> None:
    name = claim.spec.volume_name
    if (volume := ctx.caches[PersistentVolume].get(name)) is None:
        pass
    elif volume.spec.claim_ref is None and (problem := matching.mismatch(volume, claim)):
        message = f'Cannot bind to requested volume "{name}": {problem}'
        ctx.event(claim, "VolumeMismatch", message, warning=True)
    elif volume.spec.claim_ref is None or matching.is_meant_for(volume, claim):
        await bind(claim, volume, ctx)
        return
    else:
        message = f'volume "{name}" already bound to a different claim.'
        ctx.event(claim, "FailedBinding", message, warning=True)
    await set_unbound(claim, "Pending", ctx)


def loss(claim: PersistentVolumeClaim, volume: PersistentVolume | None) -> tuple[str, str] | None:
    """The reason and the message, if a bound claim no longer has its volume."""
    if not claim.spec.volume_name:
        return "ClaimLost", f"Bound claim has lost reference to PersistentVolume. {_DATA_IS_LOST}"
    if volume is None:
        return "ClaimLost", f"Bound claim has lost its PersistentVolume. {_DATA_IS_LOST}"
    if volume.spec.claim_ref is not None and volume.spec.claim_ref.uid != claim.uid:
        message = "Two claims are bound to the same volume, this one is bound incorrectly"
        return "ClaimMisbound", message
    return None


async def _keep_bound(claim: PersistentVolumeClaim, ctx: Context) -> None:
    name = claim.spec.volume_name
    volume = ctx.caches[PersistentVolume].get(name)
    if loss(claim, volume) and claim.status.phase != "Lost":
        # No one is told that data is lost on the word of a cache.
        volume = None
        with suppress(NotFound, ValueError):
            volume = await ctx.client.get(PersistentVolume, name)
            ctx.requeue_after(_LOOK_AGAIN_SECONDS)
    if lost := loss(claim, volume):
        await set_unbound(claim, "Lost", ctx)
        if claim.status.phase != "Lost":
            ctx.event(claim, *lost, warning=True)
    elif volume is not None:
        await bind(claim, volume, ctx)
