"""DaemonSets and StatefulSets for scenarios, and reading their revisions."""

from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from sandbox import becomes
from workloads import image_of, template, workload

REVISION = "controller-revision-hash"
NODES = ["node-1", "node-2", "node-3"]
AWKWARD = {
    "metadata": {
        "annotations": {"a": 'größer 日本 🙂 \u2028\u2029 \b\f\x01\x7f \\u003c "', "Z": ""}
    },
    "spec": {
        "containers": [
            {
                "name": "app",
                "image": "app:1",
                "command": ["sh", "-c", "a && b < in > out", ""],
                "env": [{"name": "EMPTY", "value": ""}],
                "resources": {"requests": {"cpu": "0.1"}},
                "livenessProbe": {"grpc": {"port": 1}},
                "securityContext": {},
            }
        ],
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "projected": {}}],
        "tolerations": [
            {
                "key": "k",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 2**53 + 1,
            }
        ],
    },
}
"""A template with what encoders disagree on."""


def daemon_set(name="web", image="app:1", **spec):
    return workload(DaemonSet, None, name, image).merge({"spec": {"replicas": None, **spec}})


def stateful_set(replicas, name="web", image="app:1", *, claims=(), **spec):
    request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    templates = [{"metadata": {"name": each}, "spec": request} for each in claims]
    base = {"serviceName": "peers", "volumeClaimTemplates": templates}
    # The scheduler would wait for the claims to be bound.
    bound = {"template": {"spec": {"nodeName": NODES[0]}}} if claims else {}
    return workload(StatefulSet, replicas, name, image, **base | bound).merge({"spec": spec})


def retention(deleted, scaled):
    return {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": deleted, "whenScaled": scaled}}


def orphan(served, data, name="web-old"):
    """Send it as it is: `merge`, and so `ns.create`, would encode its data afresh."""
    labels = {**served.spec.template.metadata.labels, REVISION: name.removeprefix("web-")}
    revision = ControllerRevision.from_json(b'{"data":%b,"revision":1}' % data)
    return revision.replace(
        metadata={"name": name, "namespace": served.namespace, "labels": labels}
    )


async def set_image(ns, owner, image):
    containers = template(image=image)["spec"]["containers"]
    patch = {"spec": {"template": {"spec": {"containers": containers}}}}
    await ns.client.patch(type(owner), owner.name, patch, namespace=ns.name, type="strategic")


async def revisions(ns, owner):
    """By number."""
    return {each.revision: each for each in await ns.children(owner, ControllerRevision)}


async def revision_images(ns, owner):
    return {
        number: each.data["spec"]["template"]["spec"]["containers"][0]["image"]
        for number, each in (await revisions(ns, owner)).items()
    }


async def images(ns, owner):
    """Of its pods, in the order of their names."""
    return [image_of(pod) for pod in await ns.children(owner)]


async def pod_uids(ns, owner):
    return {pod.uid for pod in await ns.children(owner)}


async def has_status(ns, owner, **expected):
    """Wait for a status of the current generation with these members, whatever the others are."""

    async def read():
        current = await ns.get(owner)
        status = current.status.to_dict()
        behind = current.metadata.generation - current.status.observed_generation
        return behind, {name: status.get(name, 0) for name in expected}

    await becomes(read, (0, expected))


async def rolls_out(ns, owner, count=3):
    if isinstance(owner, DaemonSet):
        names = "desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"
    else:
        names = "replicas", "updatedReplicas", "currentReplicas", "availableReplicas"
    await has_status(ns, owner, **dict.fromkeys(names, count))


def comings_and_goings(history):
    """A recording of pods as "+name" and "-name", without those that it started with."""
    return [
        {"ADDED": "+", "DELETED": "-"}[change] + pod.name
        for change, pod in history
        if change == "DELETED" or (change == "ADDED" and pod.status.phase == "Pending")
    ]


def moments(history):
    """The pods that exist after each event of a recording."""
    pods = {}
    for change, pod in history:
        pods = {**pods, pod.uid: pod}
        if change == "DELETED":
            del pods[pod.uid]
        yield list(pods.values())
