"""The churn. Each story makes something, changes it, checks the result, and removes it."""

from batch_objects import INDEX, indexed, job
from claims import volume, volume_claim
from objects import config_map
from pyinformer.api.apps.v1 import ReplicaSet, StatefulSet
from pyinformer.api.core.v1 import Namespace, Node, PersistentVolume, Pod, Secret, Service
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.testing import PodBehaviour
from tests.faults.invariants import Violation, outcome, phase, uid
from workloads import controlled_by, deployment, replica_set, template, with_metadata, workload

IMAGES = "app:1", "app:2", "app:3", "app:4"


def set_behaviour(nodes):
    nodes.behave(PodBehaviour(exit_after=0.2), image="succeeds")
    nodes.behave(PodBehaviour(exit_after=0.2, exit_code=1), image="fails")
    nodes.behave(PodBehaviour(exit_after=0.2), image="mixed")
    nodes.behave(PodBehaviour(exit_after=0.2, exit_code=1), image="mixed", selector=f"{INDEX}=1")


async def _change_and_settle(user, made, pods):
    """Scale and roll it without waiting; then it must have just the pods last asked for."""
    replicas, image = made.spec.replicas, "app:1"
    for step in range(user.random.randint(1, 3)):
        await user.pause()
        if user.random.random() < 0.5:
            replicas = user.random.randint(0, 4)
        else:
            image = IMAGES[step + 1]
        await user.patch(made, spec={"replicas": replicas, "template": template(made.name, image)})

    def is_settled(found):
        status = found["status"]
        counts = {status.get(f, 0) for f in ("replicas", "updatedReplicas", "availableReplicas")}
        return (
            status.get("observedGeneration") == found["metadata"]["generation"]
            and counts == {replicas}
            and [pod["spec"]["containers"][0]["image"] for pod in pods()] == [image] * replicas
        )

    await user.sees(made, f"to have {replicas} pods of {image}", is_settled)


async def _remove(user, made):
    await user.pause()
    await user.delete(made, user.random.choice(["Background", "Foreground"]))


async def deployments(user, name):
    made = await user.create(deployment(user.random.randint(1, 4), name))
    spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
    service = await user.create(Service.from_dict({"metadata": {"name": name}, "spec": spec}))

    def pods():
        return user.children(Pod, *map(uid, user.children(ReplicaSet, made.uid)))

    def lists_the_pods(_):
        slices = user.children(EndpointSlice, service.uid)
        listed = [e["targetRef"]["uid"] for each in slices for e in each["endpoints"] or ()]
        return sorted(listed) == sorted(map(uid, pods()))

    await _change_and_settle(user, made, pods)
    await user.sees(service, "to list its pods", lists_the_pods)
    await _remove(user, made)
    await user.delete(service)


async def statefulsets(user, name):
    policy = user.random.choice(["OrderedReady", "Parallel"])
    made = await user.create(workload(StatefulSet, 2, name, podManagementPolicy=policy))
    await _change_and_settle(user, made, lambda: user.children(Pod, made.uid))
    await _remove(user, made)


async def jobs(user, name):
    """Finished pods are deleted early, so that a count cannot be had from those that remain."""
    size = user.random.randint(2, 4)
    manifest, expected = user.random.choice(
        [
            (job(name, "succeeds", completions=size, parallelism=2), ("Complete", size, 0)),
            (job(name, "fails", completions=1, backoffLimit=0), ("Failed", 0, 1)),
            (indexed(size, name, image="mixed", backoffLimitPerIndex=0), ("Failed", size - 1, 1)),
        ]
    )
    made = await user.create(manifest)

    def ended():
        return [
            pod for pod in user.children(Pod, made.uid) if phase(pod) in ("Succeeded", "Failed")
        ]

    await user.sees(made, "to have a pod that has ended", lambda _: ended())
    await user.delete(Pod.from_dict(ended()[0]))
    await user.sees(made, "to finish", outcome)
    status = user.current(made)["status"]
    found = outcome(user.current(made)), status.get("succeeded", 0), status.get("failed", 0)
    if found != expected:
        raise Violation(f"Job {name} ended as {found}, not {expected}")
    await _remove(user, made)


async def volumes(user, name):
    """As many volumes as claims, any of which fits any, so all compete and none may be wasted."""
    names = [f"{name}-{letter}" for letter in "abcd"[: user.random.randint(2, 4)]]
    wanted = [make(n, storageClassName=name) for n in names for make in (volume, volume_claim)]
    user.random.shuffle(wanted)
    made = [await user.create(each) for each in wanted]
    for each in made:
        await user.sees(each, "to be bound", lambda found: phase(found) == "Bound")
    await user.pause()
    for each in sorted(made, key=lambda each: isinstance(each, PersistentVolume)):
        await user.delete(each)


async def nodes(user, name):
    spec = {"taints": [{"key": "example.com/passing", "effect": "NoSchedule"}]}
    made = [
        await user.create(Node.from_dict({"metadata": {"name": f"{name}-{letter}"}, "spec": spec}))
        for letter in "abcd"[: user.random.randint(2, 4)]
    ]
    for node in made:
        await user.sees(node, "to get a CIDR", lambda found: found["spec"].get("podCIDRs"))
    for node in made:
        await user.pause()
        await user.delete(node)


async def owners(user, name):
    """A chain from a Secret, so that owner and dependent reach kcm by different watches."""

    async def make(letter, *parents, manifest=None):
        references = [{**controlled_by(parent)[0], "controller": False} for parent in parents]
        manifest = manifest or config_map(f"{name}-{letter}", None)
        return await user.create(with_metadata(manifest, ownerReferences=references))

    root = await make("a", manifest=Secret.from_dict({"metadata": {"name": name}}))
    keeper = await make("b")
    child = await make("c", root)
    await make("d", child)
    shared = await make("e", child, keeper)
    await user.pause()
    propagation = user.random.choice(["Background", "Foreground", "Orphan"])
    await user.delete(root, propagation)
    if propagation == "Orphan":
        await user.sees(child, "to be orphaned", lambda it: "ownerReferences" not in it["metadata"])
        await _remove(user, child)
    await user.sees(
        shared, "to keep one owner", lambda it: len(it["metadata"]["ownerReferences"]) == 1
    )
    await _remove(user, keeper)


async def namespaces(user, name):
    made = await user.create(Namespace.from_dict({"metadata": {"name": name}}))
    await user.create(config_map("settings", None), name)
    replicas = await user.create(replica_set(2), name)
    await user.sees(replicas, "to be ready", lambda it: it["status"].get("readyReplicas") == 2)
    await user.delete(made)


STORIES = deployments, statefulsets, jobs, volumes, nodes, owners, namespaces
