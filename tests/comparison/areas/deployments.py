"""Deployments and the ReplicaSets that they make."""

from kcm_controllers.workloads.deployment.rollout import revision_of
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import Pod
from tests.comparison import templates
from tests.comparison.area import Area, Tolerance
from tests.comparison.areas.pods import delete_pod, fail_pod, flip_readiness
from tests.comparison.cluster import UNREADY
from tests.comparison.normalising import digest
from tests.comparison.templates import ON_ONE_NODE, any_image, some_of
from workloads import deployment, rolling

_HASH = "pod-template-hash"
_STRATEGIES = [
    {"type": "Recreate", "rollingUpdate": None},
    *(
        {"type": "RollingUpdate", **rolling(*limits)}
        for limits in [(1, 0), (0, 1), (2, 2), ("50%", "10%"), ("100%", 0)]
    ),
]


def _settings(user):
    return some_of(user, strategy=_STRATEGIES, revisionHistoryLimit=[0, 1, 2])


async def create(user):
    name = user.free_name(Deployment, "web")
    spec = {"replicas": user.choose(1, 2, 3, 4), "image": any_image(user), **_settings(user)}
    return await user.create(deployment(name=name, template=ON_ONE_NODE, **spec), spec)


async def configure(user):
    return await user.patch(user.pick(Deployment), spec=_settings(user))


async def pause(user):
    return await user.patch(user.pick(Deployment, where=_is_not_paused), spec={"paused": True})


async def resume(user):
    paused = user.pick(Deployment, where=lambda each: each.spec.paused)
    return await user.patch(paused, spec={"paused": False})


def _is_not_paused(each):
    return not each.spec.paused


def _scales_without_a_race(user, owner):
    """Scaling in proportion can overshoot for a moment. Whether the pod that then goes is one that
    was made unready or one that is still starting depends on how soon the new ones are ready."""
    owned = user.all(ReplicaSet, where=templates.owned_by(owner))
    is_mid_rollout = sum(bool(each.spec.replicas) for each in owned) > 1
    return not (is_mid_rollout and user.all(Pod, where=lambda pod: UNREADY in pod.metadata.labels))


def _hashes(obj):
    if obj["kind"] != "ReplicaSet" or _HASH not in obj["metadata"].get("labels", {}):
        return {}
    template = obj["spec"]["template"]
    metadata = {**template["metadata"], "labels": {**template["metadata"]["labels"], _HASH: ""}}
    return {obj["metadata"]["labels"][_HASH]: digest([metadata, template["spec"]])}


def _erase_generation(obj):
    if _HASH in obj["metadata"].get("labels", {}):
        del obj["metadata"]["generation"]
        obj["status"].pop("observedGeneration", None)


def _count_new_pods_as_progress(obj):
    status = obj["status"]
    for each in status.get("conditions", []):
        if each["reason"] == "NewReplicaSetCreated" and status.get("updatedReplicas"):
            name = each["message"].removeprefix("Created new replica set ")
            each.update(reason="ReplicaSetUpdated", message=f"ReplicaSet {name} is progressing.")


AREA = Area(
    controllers=["deployment", "replicaset"],
    kinds=[Deployment, ReplicaSet],
    actions={
        create: 20,
        templates.set_image(Deployment): 6,
        templates.scale(Deployment, where=_scales_without_a_race): 4,
        templates.undo(Deployment, ReplicaSet, revision_of): 3,
        templates.restart(Deployment): 1,
        templates.annotate(Deployment): 1,
        templates.delete(Deployment): 1,
        templates.delete(ReplicaSet): 1,
        configure: 1,
        pause: 1,
        resume: 5,
        fail_pod: 1,
        delete_pod: 1,
        flip_readiness: 1,
    },
    pulse=lambda ns, number: templates.observed(ns, deployment(0), number),
    is_busy=lambda obj: isinstance(obj, Deployment | ReplicaSet) and templates.is_behind(obj),
    generated=_hashes,
    tolerances=[
        Tolerance("The generation of a Deployment's ReplicaSet", ReplicaSet, _erase_generation),
        Tolerance("`NewReplicaSetCreated` with new pods", Deployment, _count_new_pods_as_progress),
    ],
)
