from claims import (
    ALLOCATION,
    DEVICES,
    SCHEDULERS,
    consumer,
    ephemeral,
    idle_pod,
    mounting,
    volume,
    volume_claim,
)
from pyinformer.api.core.v1 import Node, PersistentVolume, PersistentVolumeClaim, Pod
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.api.storage.v1 import StorageClass, VolumeAttachment, VolumeAttributesClass
from tests.perturbation.scenarios.scenario import Scenario, create, delete, edit, report, step

MANAGED = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
NODE = Node.from_dict({"metadata": {"name": "a", "annotations": MANAGED}})
EBS = {"csi": None, "awsElasticBlockStore": {"volumeID": "vol-1"}, "storageClassName": "ebs"}
GROWING = StorageClass.from_dict(
    {
        "metadata": {"name": "ebs"},
        "provisioner": "kubernetes.io/aws-ebs",
        "allowVolumeExpansion": True,
    }
)
FAST = VolumeAttributesClass.from_dict(
    {"metadata": {"name": "fast"}, "driverName": "d", "parameters": {"iops": "1"}}
)
GPU = ResourceClaimTemplate.from_dict({"metadata": {"name": "gpu"}, "spec": {"spec": DEVICES}})


def bound(claim=None, **spec):
    async def action(client, namespace):
        status = {"phase": "Bound", "capacity": {"storage": "1Gi"}}
        await create(volume_claim("data", volumeName="v", **claim or {}), status)(client, namespace)
        made = await client.get(PersistentVolumeClaim, "data", namespace=namespace)
        reference = {"namespace": namespace, "name": "data", "uid": made.uid}
        await create(volume("v", claimRef=reference, **spec), {"phase": "Bound"})(client, namespace)

    return action


async def attach(client, namespace):
    (attachment,) = await client.list(VolumeAttachment)
    await report(VolumeAttachment, attachment.name, attached=True)(client, namespace)


async def allocate(client, namespace):
    (claim,) = await client.list(ResourceClaim, namespace=namespace)
    user = consumer(await client.get(Pod, "user", namespace=namespace))
    await edit(ResourceClaim, claim.name, metadata={"finalizers": [SCHEDULERS]})(client, namespace)
    status = report(ResourceClaim, claim.name, allocation=ALLOCATION, reservedFor=[user])
    await status(client, namespace)


lose_the_pod = step("lose_the_pod", delete(Pod, "user", grace_period_seconds=0))

SCENARIOS = [
    Scenario(
        "attachdetach",
        [
            step(
                "mount",
                create(NODE),
                bound(),
                create(idle_pod("user", nodeName="a", volumes=mounting("data"))),
            ),
            attach,
            lose_the_pod,
        ],
    ),
    Scenario(
        "persistentvolume-binder",
        [
            step("offer", create(volume("small")), create(volume("large", "5Gi"))),
            step("claim", create(volume_claim("data"))),
            step("release", delete(PersistentVolumeClaim, "data")),
        ],
        flags=lambda plane: ["--pvclaimbinder-sync-period=3s"],
        others=("garbagecollector", "pvc-protection"),
    ),
    Scenario(
        "persistentvolume-expander",
        [
            step("bind", create(GROWING), bound({"storageClassName": "ebs"}, **EBS)),
            step(
                "grow",
                edit(
                    PersistentVolumeClaim,
                    "data",
                    spec={"resources": {"requests": {"storage": "2Gi"}}},
                ),
            ),
        ],
    ),
    Scenario(
        "ephemeral-volume",
        [step("create", create(idle_pod("user", volumes=ephemeral("scratch")))), lose_the_pod],
        others=("garbagecollector", "pvc-protection"),
    ),
    Scenario(
        "pv-protection",
        [
            step("delete_in_use", bound(), delete(PersistentVolume, "v")),
            step("release", report(PersistentVolume, "v", phase="Released")),
        ],
    ),
    Scenario(
        "pvc-protection",
        [
            step(
                "delete_in_use",
                create(volume_claim("data")),
                create(idle_pod("user", volumes=mounting("data"))),
                delete(PersistentVolumeClaim, "data"),
            ),
            lose_the_pod,
        ],
    ),
    Scenario(
        "volumeattributesclass-protection-controller",
        [
            step("use", create(FAST), create(volume("v", volumeAttributesClassName="fast"))),
            step("delete_in_use", delete(VolumeAttributesClass, "fast")),
            step("lose_the_volume", delete(PersistentVolume, "v")),
        ],
        others=("garbagecollector", "pv-protection"),
    ),
    Scenario(
        "resource-claim-controller",
        [
            step(
                "create",
                create(GPU),
                create(
                    idle_pod(
                        "user",
                        placed=False,
                        resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}],
                    )
                ),
            ),
            allocate,
            step("finish", report(Pod, "user", phase="Succeeded")),
        ],
    ),
]
