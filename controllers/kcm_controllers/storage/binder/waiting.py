"""A claim that no volume suits: it gets the default class, a provisioner, or word of why not."""

from kcm_controllers.common.pods import has_finished
from kcm_controllers.storage import in_tree
from kcm_controllers.storage.binder.binding import set_unbound
from kcm_controllers.storage.binder.matching import class_of, default_class, names_a_class
from kcm_controllers.storage.binder.migration import PROVISIONER
from kcm_controllers.storage.pod_claims import PODS_BY_CLAIM
from pyinformer import Context
from pyinformer.api.core.v1 import PersistentVolumeClaim, Pod
from pyinformer.api.storage.v1 import StorageClass
from pyinformer.runtime import Pacer

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def waits_for_a_pod(claim: PersistentVolumeClaim, ctx: Context) -> bool:
    """Then it is the scheduler that chooses a volume or a node."""
    found = ctx.caches[StorageClass].get(class_of(claim))
    return found is not None and found.volume_binding_mode == "WaitForFirstConsumer"


async def attend(claim: PersistentVolumeClaim, ctx: Context, *, provisioning: bool) -> None:
    if not names_a_class(claim) and (default := default_class(ctx.caches[StorageClass].list())):
        await ctx.client.replace(claim.merge({"spec": {"storageClassName": default.name}}))
        return
    await set_unbound(claim, "Pending", ctx)
    if waits_for_a_pod(claim, ctx) and _SELECTED_NODE not in claim.metadata.annotations:
        await _report_consumers(claim, ctx)
    elif not class_of(claim):
        message = "no persistent volumes available for this claim and no storage class is set"
        ctx.event(claim, "FailedBinding", message)
    elif provisioning:
        await _hand_over(claim, ctx)


async def _report_consumers(claim: PersistentVolumeClaim, ctx: Context) -> None:
    pods = ctx.caches[Pod].by_index(PODS_BY_CLAIM.name, claim.key)
    unscheduled = (pod async for pod in Pacer().each(pods) if not pod.spec.node_name)
    if names := sorted([pod.name async for pod in unscheduled if not has_finished(pod)]):
        who = f"pod{'s' if len(names) > 1 else ''} {','.join(names)}"
        ctx.event(claim, "WaitForPodScheduled", f"waiting for {who} to be scheduled")
    else:
        message = "waiting for first consumer to be created before binding"
        ctx.event(claim, "WaitForFirstConsumer", message)


async def _hand_over(claim: PersistentVolumeClaim, ctx: Context) -> None:
    name = class_of(claim)
    if (found := ctx.caches[StorageClass].get(name)) is None:
        problem = f'storageclass.storage.k8s.io "{name}" not found'
    elif found.provisioner == _NO_PROVISIONER:
        problem = f"no volume plugin matched name: {_NO_PROVISIONER}"
    elif in_tree.is_in_tree(found.provisioner) and found.provisioner not in in_tree.DRIVERS:
        problem = in_tree.unsupported(f"provisioning by {found.provisioner}")
    else:
        provisioner = in_tree.DRIVERS.get(found.provisioner, found.provisioner)
        marks = dict.fromkeys(PROVISIONER, provisioner)
        if claim.metadata.annotations.get(PROVISIONER[0]) != provisioner:
            await ctx.client.replace(claim.merge({"metadata": {"annotations": marks}}))
            return  # That write brings the claim back here.
        message = (
            "Waiting for a volume to be created either by the external provisioner "
            f"'{provisioner}' or manually by the system administrator. If volume creation "
            "is delayed, please verify that the provisioner is running and correctly registered."
        )
        ctx.event(claim, "ExternalProvisioning", message)
        return
    ctx.event(claim, "ProvisioningFailed", problem, warning=True)
