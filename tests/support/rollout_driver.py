"""Driving a Deployment in a `Sandbox`. Its ReplicaSets are told apart by their image."""

from driver import Driver
from pyinformer.api.apps.v1 import ReplicaSet
from sandbox import becomes
from waiting import eventually
from workloads import image_of

REVISION = "deployment.kubernetes.io/revision"
REVISION_HISTORY = "deployment.kubernetes.io/revision-history"
DESIRED = "deployment.kubernetes.io/desired-replicas"
MAXIMUM = "deployment.kubernetes.io/max-replicas"

AVAILABLE = ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
UNAVAILABLE = (
    "False",
    "MinimumReplicasUnavailable",
    "Deployment does not have minimum availability.",
)


def progressed(replica_set):
    message = f'ReplicaSet "{replica_set.name}" has successfully progressed.'
    return "True", "NewReplicaSetAvailable", message


def progressing(replica_set):
    return "True", "ReplicaSetUpdated", f'ReplicaSet "{replica_set.name}" is progressing.'


def scaled(replica_set, before, after):
    """The Event for one step."""
    direction = "up" if after > before else "down"
    message = f"Scaled {direction} replica set {replica_set.name} from {before} to {after}"
    return "deployment-controller", "Normal", "ScalingReplicaSet", message


def resizes(history):
    """Each (image, size) that a recording of ReplicaSets shows being set, in order."""
    sizes, steps = {}, []
    for _, replica_set in history:
        if sizes.get(replica_set.uid) != replica_set.spec.replicas:
            sizes[replica_set.uid] = replica_set.spec.replicas
            steps.append((image_of(replica_set), replica_set.spec.replicas))
    return steps


class Rollout(Driver):
    source = "deployment-controller"

    async def set_image(self, image):
        containers = [{"name": "app", "image": image}]
        await self.edit(template={"spec": {"containers": containers}})

    async def roll_to(self, *images):
        for image in images:
            await self.set_image(image)
            await self.completes()

    async def completes(self, **other_counts):
        replicas = (await self.ns.get(self.obj)).spec.replicas
        names = "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"
        return await self.reports(**dict.fromkeys(names, replicas), **other_counts)

    async def reaches(self, sizes):
        """Wait until the ReplicaSets have these sizes, and the pods to match."""

        async def read():
            found = await self.replica_sets()
            return {image: (rs.spec.replicas, rs.status.replicas) for image, rs in found.items()}

        await becomes(read, {image: (size, size) for image, size in sizes.items()})

    async def replica_sets(self):
        found = await self.ns.children(self.obj, ReplicaSet)
        by_image = {image_of(replica_set): replica_set for replica_set in found}
        assert len(by_image) == len(found), f"two of {found} have the same image"
        return by_image

    async def replica_set(self, image="app:1"):
        async def find():
            return (await self.replica_sets()).get(image)

        return await eventually(find)

    async def sizes(self):
        return {image: rs.spec.replicas for image, rs in (await self.replica_sets()).items()}

    async def revisions(self):
        found = await self.replica_sets()
        return {image: rs.metadata.annotations.get(REVISION) for image, rs in found.items()}

    async def progress(self):
        return await self.ns.condition(self.obj, "Progressing")
