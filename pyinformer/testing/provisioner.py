"""A default StorageClass, whose simulated CSI driver makes volumes that hold nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pyinformer.api.core.v1 import (
    CSIPersistentVolumeSource,
    ObjectReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.storage.v1 import CSIDriver, CSIDriverSpec, StorageClass
from pyinformer.client import Client, NotFound
from pyinformer.runtime import Context, Manager

DRIVER = "simulated.pyinformer.test"
_CLASS = "standard"
_ASKED_OF = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def _is_ours(volume: PersistentVolume) -> bool:
    return volume.metadata.annotations.get(_PROVISIONED_BY) == DRIVER


def _volume_for(claim: PersistentVolumeClaim, storage_class: StorageClass) -> PersistentVolume:
    name = f"pvc-{claim.uid}"
    reference = ObjectReference(
        api_version="v1",
        kind="PersistentVolumeClaim",
        namespace=claim.namespace,
        name=claim.name,
        uid=claim.uid,
    )
    return PersistentVolume(
        metadata=ObjectMeta(name=name, annotations={_PROVISIONED_BY: DRIVER}),
        spec=PersistentVolumeSpec(
            capacity={"storage": claim.spec.resources.requests["storage"]},
            access_modes=claim.spec.access_modes,
            volume_mode=claim.spec.volume_mode,
            volume_attributes_class_name=claim.spec.volume_attributes_class_name,
            storage_class_name=storage_class.name,
            persistent_volume_reclaim_policy=storage_class.reclaim_policy,
            claim_ref=reference,
            csi=CSIPersistentVolumeSource(driver=DRIVER, volume_handle=name),
        ),
    )


async def _provide(claim: PersistentVolumeClaim, ctx: Context) -> None:
    """The volume binder says when a claim needs a volume, and binds the two afterwards."""
    if claim.metadata.annotations.get(_ASKED_OF) != DRIVER or claim.metadata.deletion_timestamp:
        return
    wanted = {"storage": claim.spec.resources.requests["storage"]}
    if not claim.spec.volume_name:
        storage_class = await ctx.client.get(StorageClass, claim.spec.storage_class_name or "")
        await ctx.create_if_absent(_volume_for(claim, storage_class))
    elif claim.status.phase == "Bound" and claim.status.capacity["storage"] < wanted["storage"]:
        grown = {"spec": {"capacity": {"storage": str(wanted["storage"])}}}
        await ctx.client.patch(PersistentVolume, claim.spec.volume_name, grown)
        await ctx.set_status(claim, claim.status.replace(capacity=wanted))


async def _reclaim(volume: PersistentVolume, ctx: Context) -> None:
    state = volume.status.phase, volume.spec.persistent_volume_reclaim_policy
    if _is_ours(volume) and state == ("Released", "Delete"):
        with suppress(NotFound):
            await ctx.client.delete(PersistentVolume, volume.name, uid=volume.uid)


async def _remove_everything(client: Client) -> None:
    for volume in filter(_is_ours, await client.list(PersistentVolume)):
        with suppress(NotFound):
            await client.delete(PersistentVolume, volume.name)
            await client.patch(PersistentVolume, volume.name, {"metadata": {"finalizers": None}})
    with suppress(NotFound):
        await client.delete(CSIDriver, DRIVER)
    with suppress(NotFound):
        await client.delete(StorageClass, _CLASS)


@asynccontextmanager
async def simulated_storage(client: Client) -> AsyncIterator[None]:
    """Provisions, expands and deletes volumes for the length of the block, and then removes all.

    It needs a controller manager, which binds and releases them.
    """
    manager = Manager("simulated-provisioner", shutdown_timeout=1)
    manager.controller(PersistentVolumeClaim, name="provisioner", reads=[PersistentVolume])(
        _provide
    )
    manager.controller(PersistentVolume, name="volume-deleter")(_reclaim)
    is_default = {"storageclass.kubernetes.io/is-default-class": "true"}
    driver = CSIDriver(metadata=ObjectMeta(name=DRIVER), spec=CSIDriverSpec(attach_required=False))
    storage_class = StorageClass(
        metadata=ObjectMeta(name=_CLASS, annotations=is_default),
        provisioner=DRIVER,
        allow_volume_expansion=True,
    )
    try:
        for each in driver, storage_class:
            await client.apply(each, field_manager=manager.name)
        async with manager.running(client.derive(user_agent=manager.name)):
            await manager.wait_for_sync(60)
            yield
    finally:
        await _remove_everything(client)
