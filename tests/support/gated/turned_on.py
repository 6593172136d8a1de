"""What the gates do that 1.34 has, and that are on by default in 1.37. Both managers pass these."""

import hashlib
import json
from datetime import UTC, datetime
from functools import partial

from autoscaling import AT_ONCE
from batch_objects import ago
from certificates import write_authority
from etcd import run_etcdctl
from gated.autoscalers import scaled_by_a_queue, size
from gated.cluster import GATES, ON_A_NODE, gate_flag
from gated.devices import BROKEN, AlphaRule, Devices, tolerating
from gated.migrations import AlphaMigration, StaleWidgets, ending_of
from kcm.served_apis import in_version
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.certificates.v1 import ClusterTrustBundle, PodCertificateRequest
from pyinformer.api.core.v1 import Pod
from sandbox import becomes
from sets import has_status, images, set_image, stateful_set
from side_by_side import Cases
from waiting import eventually
from workloads import NEVER_READY, deployment

NEW_CONTROLLERS = [
    "device-taint-eviction-controller",
    "kube-apiserver-serving-clustertrustbundle-publisher-controller",
    "podcertificaterequest-cleaner-controller",
    "storage-version-migrator-controller",
]
# The Go binary's migrator reads the garbage collector's caches.
CONTROLLERS = [
    *NEW_CONTROLLERS,
    *("deployment", "garbagecollector", "horizontalpodautoscaling", "replicaset", "statefulset"),
]
SIGNER = "kubernetes.io/kube-apiserver-serving"
Bundle = in_version(ClusterTrustBundle, "v1beta1")
Request = in_version(PodCertificateRequest, "v1alpha1")

cases = Cases()


class Scene:
    """`prepare` makes what must be there before the manager starts."""

    def __init__(self, cluster, metrics, directory, implementation):
        self.implementation = implementation
        self.cluster = cluster
        self.metrics = metrics
        self.directory = directory
        self.ca_file = write_authority(directory, "ours")[0]
        self.flags = [
            *(gate_flag(GATES), f"--root-ca-file={self.ca_file}"),
            "--horizontal-pod-autoscaler-sync-period=500ms",
        ]

    async def prepare(self):
        self.ns = await self.cluster.sandbox()
        self.widgets = await StaleWidgets.made_in(self.ns, 3)
        # Only etcd can be given an object of any age.
        for name, age in ("old", 16 * 60), ("young", 8 * 60):
            metadata = {"name": name, "namespace": self.ns.name, "uid": f"{self.ns.name}-{name}"}
            stored = {
                "apiVersion": Request.resource_type.api_version,
                "kind": "PodCertificateRequest",
                "metadata": {**metadata, "creationTimestamp": f"{ago(age):%Y-%m-%dT%H:%M:%SZ}"},
            }
            key = f"/registry/podcertificaterequests/{self.ns.name}/{name}"
            await run_etcdctl(self.cluster.plane, "put", key, json.dumps(stored))
        assert len(await self.ns.list(Request)) == 2


async def terminating(ns, obj):
    return (await ns.get(obj)).status.terminating_replicas


@cases.add
async def terminating_pods_are_counted(scene):
    ns = await scene.cluster.sandbox()
    ns.behave(stop_after=None)
    web = await ns.create(deployment(3, template=ON_A_NODE))
    await has_status(ns, web, availableReplicas=3, terminatingReplicas=0)
    await ns.scale(web, 1)
    await has_status(ns, web, replicas=1, terminatingReplicas=2)
    [replica_set] = await ns.children(web, ReplicaSet)
    assert await terminating(ns, replica_set) == 2

    gone, ended = [pod for pod in await ns.list(Pod) if pod.metadata.deletion_timestamp]
    await ns.delete(gone, grace_period_seconds=0)
    await becomes(partial(terminating, ns, web), 1)
    await ns.patch(ended, status={"phase": "Failed"})
    await becomes(partial(terminating, ns, web), 0)


@cases.add
async def an_autoscaler_has_its_own_tolerances(scene):
    ns = await scene.cluster.sandbox()
    scaled = partial(scaled_by_a_queue, ns, scene.metrics)
    behavior = {
        "scaleUp": {"tolerance": "0.01"},
        "scaleDown": {"tolerance": "0.5", "stabilizationWindowSeconds": 0},
    }
    up, _ = await scaled("up", 1050, behavior=behavior)
    down, wide = await scaled("down", 600, behavior=behavior)
    usual, plain = await scaled("usual", 1050, behavior=AT_ONCE)

    await becomes(partial(size, ns, up), 11)
    for target, hpa in (down, wide), (usual, plain):
        await eventually(partial(ns.condition, hpa, "ScalingLimited"))
        assert await size(ns, target) == 10
    scene.metrics.set_external(ns.name, "down", 400)
    await becomes(partial(size, ns, down), 4)


@cases.add
async def an_autoscaler_goes_to_zero_and_back(scene):
    ns = await scene.cluster.sandbox()
    target, _ = await scaled_by_a_queue(
        ns, scene.metrics, "q", 0, 2, minReplicas=0, behavior=AT_ONCE
    )
    await becomes(partial(size, ns, target), 0)
    await ns.patch(target, status={"replicas": 0})
    scene.metrics.set_external(ns.name, "q", 300)
    await becomes(partial(size, ns, target), 3)


async def held_rollout(cluster, replicas, policy, **rolling):
    ns = await cluster.sandbox()
    settings = {"podManagementPolicy": policy, "updateStrategy": {"rollingUpdate": rolling}}
    web = await ns.create(stateful_set(replicas, template=ON_A_NODE, **settings))
    await has_status(ns, web, availableReplicas=replicas)
    await set_image(ns, web, NEVER_READY)
    return ns, web


@cases.add
async def a_parallel_set_updates_a_share_of_its_pods_at_once(scene):
    ns, web = await held_rollout(scene.cluster, 5, "Parallel", maxUnavailable="50%")
    await has_status(ns, web, replicas=5, updatedReplicas=2, readyReplicas=3)
    assert await images(ns, web) == ["app:1"] * 3 + [NEVER_READY] * 2
    await ns.patch(web, spec={"updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}}})
    await has_status(ns, web, replicas=5, updatedReplicas=3, readyReplicas=2)


@cases.add
async def an_ordered_set_deletes_several_pods_and_makes_them_in_turn(scene):
    ns, web = await held_rollout(scene.cluster, 4, "OrderedReady", maxUnavailable=3, partition=2)
    await has_status(ns, web, replicas=3, updatedReplicas=1, readyReplicas=2)
    assert await images(ns, web) == ["app:1", "app:1", NEVER_READY]


async def evicted(ns):
    return {pod.name for pod in await ns.list(Pod) if pod.metadata.deletion_timestamp}


async def has_event(ns, pod, message):
    event = "device-taint-eviction-controller", "Normal", "DeviceTaintManagerEviction", message
    await ns.has_event(pod, *event)


@cases.add
async def a_drivers_taint_evicts_those_who_do_not_tolerate_it(scene):
    devices = Devices(ns := await scene.cluster.sandbox())
    await devices.publish("p", bad=[BROKEN], good=[], busy=[{**BROKEN, "effect": "NoSchedule"}])
    await devices.user("healthy", "p", "good")
    await devices.user("unschedulable", "p", "busy")
    await devices.user("tolerant", "p", "bad", tolerating())
    await devices.user("patient", "p", "bad", tolerating(3600))
    await devices.user("stranger", "p", "bad", names_claim=False)
    await devices.user("other-value", "p", "bad", tolerating(operator="Equal", value="no"))
    await devices.user("no-effect", "p", "bad", tolerating(effect=""))
    await devices.user("brief", "p", "bad", tolerating(3600), tolerating(2))
    pod = await devices.user("intolerant", "p", "bad")

    await becomes(partial(evicted, ns), {"brief", "intolerant", "no-effect", "other-value"})
    why = "DeletionByDeviceTaintManager", "Device Taint manager: deleting due to NoExecute taint"
    assert await ns.condition(pod, "DisruptionTarget") == ("True", *why)
    if scene.implementation == "kcm":  # The Go binary of 1.34 leaves most of these Events out.
        await has_event(ns, pod, "Marking for deletion")


@cases.add
async def a_rule_evicts_and_its_removal_cancels_that(scene):
    devices = Devices(ns := await scene.cluster.sandbox())
    await devices.publish("p", a=[], b=[])
    await devices.publish("q", a=[])
    await devices.user("other-device", "p", "b")
    await devices.user("other-pool", "q", "a")
    patient = await devices.user("patient", "p", "a", tolerating(3600))
    await devices.user("selected", "p", "a")
    await devices.rule("by-class", deviceClassName="no-such-class")
    rule = await devices.rule("drain", pool="p", device="a")

    await becomes(partial(evicted, ns), {"selected"})
    await ns.client.delete(AlphaRule, rule.name)
    await has_event(ns, patient, "Cancelling deletion")
    assert await evicted(ns) == {"selected"}


def bundle_name(pem):
    return f"{SIGNER.replace('/', ':')}:{hashlib.sha256(pem.encode()).hexdigest()[:24]}"


async def bundles(client):
    return {each.name: each.spec.trust_bundle for each in await client.list(Bundle)}


@cases.add
async def the_ca_is_the_signers_only_trust_bundle(scene):
    client, ours = scene.cluster.client, scene.ca_file.read_text()
    other = write_authority(scene.directory, "other")[0].read_text()

    def bundle(name, **spec):
        return Bundle.from_dict(
            {"metadata": {"name": name}, "spec": {"trustBundle": other, **spec}}
        )

    await client.create(bundle("unrelated"))
    expected = {bundle_name(ours): ours, "unrelated": other}
    await becomes(partial(bundles, client), expected)
    for change in (
        partial(client.create, bundle(bundle_name(other), signerName=SIGNER)),
        partial(client.patch, Bundle, bundle_name(ours), {"spec": {"trustBundle": other}}),
        partial(client.delete, Bundle, bundle_name(ours)),
    ):
        await change()
        await becomes(partial(bundles, client), expected)
    if scene.implementation == "kcm":  # The Go binary reads the file only once.
        scene.ca_file.write_text(other)
        await becomes(partial(bundles, client), {bundle_name(other): other, "unrelated": other})


@cases.add
async def old_certificate_requests_of_pods_are_deleted(scene):
    if scene.implementation == "go":
        return  # Its first sweep finds an empty cache, and the next is five minutes later.

    async def names():
        return [each.name for each in await scene.ns.list(Request)]

    await becomes(names, ["young"])


@cases.add
async def a_migration_stores_old_objects_again(scene):
    widgets, client = scene.widgets, scene.cluster.client
    for expected in 3, 0:
        before = await widgets.versions()
        migration = await widgets.migrate(AlphaMigration)

        async def has_ended(migration=migration):
            await widgets.touch_another(datetime.now(UTC))  # The Go binary waits for an event.
            return await ending_of(client, migration)

        assert await eventually(has_ended, 60) == ("Succeeded", "StorageVersionMigrationSucceeded")
        assert len(await widgets.versions() - before) == expected
