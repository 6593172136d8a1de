"""A scenario in which every controller that both managers have makes its usual writes.

It needs a control plane of its own, with no scheduler and no admission of service accounts. Each
case has a namespace, and runs up to its `yield` before the manager starts.
"""

import asyncio
from contextlib import suppress

from accounts import bootstrap_token, token_secret
from autoscaling import autoscaler, resource
from batch_objects import ago, cronjob, finished, job
from certificates import KUBELET_CLIENT, request
from claims import ALLOCATION, DEVICES, SCHEDULERS, ephemeral, idle_pod
from network_objects import manual_endpoints, service, subset
from node_driver import PREFIX, UNREACHABLE, Fleet, toleration
from owning import Objects, dead_reference, reference
from policy_objects import budget, quota
from pyinformer.api.apps.v1 import ControllerRevision, ReplicaSet
from pyinformer.api.batch.v1 import Job
from pyinformer.api.core.v1 import (
    ConfigMap,
    Endpoints,
    Namespace,
    PersistentVolumeClaim,
    ReplicationController,
    Secret,
    ServiceAccount,
)
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.networking.v1 import ServiceCIDR
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from pyinformer.api.storage.v1 import VolumeAttributesClass
from sandbox import Sandbox, becomes
from sets import daemon_set, retention, revision_images, rolls_out, set_image, stateful_set
from side_by_side import Cases
from storeroom import Storeroom
from stranded_pods import OUT_OF_SERVICE, is_forced_out, pod_on, with_status
from waiting import eventually
from workloads import bare_pod, controlled_by, deployment, with_metadata, workload

CONTROLLERS = ["*", "bootstrapsigner", "tokencleaner"]
PLACED = {"spec": {"nodeName": "node-1"}}

_cases = []


def flags(plane):
    return [
        f"--service-account-private-key-file={plane.directory / 'service-account.key'}",
        f"--root-ca-file={plane.ca_file}",
        f"--cluster-signing-cert-file={plane.ca_file}",
        f"--cluster-signing-key-file={plane.ca_file.with_suffix('.key')}",
        "--legacy-service-account-token-clean-up-period=1s",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.244.0.0/16",
        "--node-monitor-period=500ms",
        "--node-monitor-grace-period=10s",
        "--node-eviction-rate=10",
        "--terminated-pod-gc-threshold=0",
    ]


async def prepare(client, plane, behave):
    """Makes what has to be there at the manager's start, and returns the rest of the cases."""
    rest = Cases()
    for case in _cases:
        name = case.__name__.replace("_", "-")
        await client.create(Namespace(metadata={"name": name}))
        steps = case(Sandbox(client, name, plane, behave), Objects(client, name))
        await anext(steps)

        async def finish(steps=steps):
            with suppress(StopAsyncIteration):
                await anext(steps)

        rest.add(finish).__name__ = case.__name__
    return rest


async def _count(ns, kind, expected):
    async def count():
        return len(await ns.list(kind))

    await becomes(count, expected)


async def _pods_of(ns, owner, expected):
    async def count():
        return len(await ns.children(owner))

    await becomes(count, expected)


async def _adopts_releases_and_deletes(ns, manifest, orphan, to_none):
    orphan = await ns.create(orphan)
    yield
    owner = await ns.create(manifest)
    await becomes(lambda: ns.owners(orphan), controlled_by(owner))
    await ns.patch(orphan, metadata={"labels": {"app": "other"}})
    await becomes(lambda: ns.owners(orphan), [])
    await ns.delete(orphan, grace_period_seconds=0)
    await _pods_of(ns, owner, 1)
    await ns.patch(owner, spec=to_none)
    await _pods_of(ns, owner, 0)


@_cases.append
def replica_sets(ns, here):
    manifest, orphan = workload(ReplicaSet, 1, template=PLACED), bare_pod("p", nodeName="node-1")
    return _adopts_releases_and_deletes(ns, manifest, orphan, {"replicas": 0})


@_cases.append
def replication_controllers(ns, here):
    manifest = workload(ReplicationController, 1, template=PLACED)
    orphan = bare_pod("p", nodeName="node-1")
    return _adopts_releases_and_deletes(ns, manifest, orphan, {"replicas": 0})


@_cases.append
def job_pods(ns, here):
    selection = {"manualSelector": True, "selector": {"matchLabels": {"app": "web"}}}
    manifest, orphan = job("web", template=PLACED, **selection), bare_pod("p", nodeName="node-1")
    return _adopts_releases_and_deletes(ns, manifest, orphan, {"suspend": True})


@_cases.append
async def deployments(ns, here):
    earlier = workload(ReplicaSet, 1, image="app:0", template=PLACED)
    earlier = await ns.create(with_metadata(earlier, labels={"app": "web"}))
    yield
    await ns.create(deployment(1, template=PLACED, revisionHistoryLimit=0))
    await here.go(earlier)


async def _rolls_on_and_back(ns, manifest):
    owner = await ns.create(manifest)
    await rolls_out(ns, owner, 1)
    for image in "app:2", "app:1":
        await set_image(ns, owner, image)
        await rolls_out(ns, owner, 1)
    await ns.patch(owner, spec={"revisionHistoryLimit": 0})
    await becomes(lambda: revision_images(ns, owner), {3: "app:1"})
    await ns.delete(owner, propagation="Orphan")
    await Objects(ns.client, ns.name).go(owner)
    heir = await ns.create(manifest)
    await rolls_out(ns, heir, 1)
    await eventually(lambda: ns.children(heir, ControllerRevision))
    return heir


@_cases.append
async def daemon_sets(ns, here):
    yield
    await _rolls_on_and_back(ns, daemon_set(template=PLACED))


@_cases.append
async def stateful_sets(ns, here):
    yield
    owner = await _rolls_on_and_back(ns, stateful_set(1, claims=["data"]))
    (pod,) = await ns.children(owner)
    await ns.patch(pod, metadata={"labels": {"statefulset.kubernetes.io/pod-name": None}})
    await here.until(
        pod, lambda found: "statefulset.kubernetes.io/pod-name" in found.metadata.labels
    )
    await ns.patch(owner, spec=retention("Retain", "Delete"))
    await rolls_out(ns, owner, 1)
    await ns.scale(owner, 0)
    await _count(ns, PersistentVolumeClaim, 0)


@_cases.append
async def cron_jobs(ns, here):
    owner = await ns.create(cronjob("0 0 1 1 *", successfulJobsHistoryLimit=0))
    await ns.patch(owner, status={"lastScheduleTime": ago(400 * 86400)})
    done = await ns.create(with_metadata(job("done"), ownerReferences=controlled_by(owner)))
    expired = await ns.create(job("expired", ttlSecondsAfterFinished=1))
    for each in done, expired:
        await ns.patch(each, status=finished("Complete", ago(60)))
    yield
    await here.go(done, expired)
    await here.until(owner, lambda found: found.status.active)
    await _count(ns, Job, 1)


@_cases.append
async def garbage(ns, here):
    fleet = Fleet(ns.client, ns.name)
    await fleet.add("shut-down", ready="False", taints=[OUT_OF_SERVICE | {"effect": "NoSchedule"}])
    stuck = await pod_on(here, "shut-down", "stuck", held=True)
    await here.delete(stuck)
    yield
    await is_forced_out(here, stuck)
    owner, other = await here.make("owner"), await here.make("other")
    shared = await here.make("shared", reference(other), dead_reference())
    child = await here.make("child", reference(owner, True))
    await here.until(shared, lambda found: len(found.owner_refs) == 1)
    await here.delete(owner, "Foreground")
    await here.go(child, owner)


@_cases.append
async def doomed(ns, here):
    yield
    await eventually(lambda: ns.list(ServiceAccount))
    (published,) = await eventually(lambda: ns.list(ConfigMap))
    await ns.patch(published, data={"ca.crt": "damaged"})
    await here.until(published, lambda found: found.data == published.data)
    await here.delete(namespace := await ns.client.get(Namespace, ns.name))
    await here.go(namespace)


@_cases.append
async def nodes(ns, here):
    fleet = Fleet(ns.client, ns.name)
    labels = {"kubernetes.io/os": "linux", "topology.kubernetes.io/zone": "its-own"}
    await fleet.add("mortal", ready="True", labels=labels)
    pod = await fleet.place("p", "mortal", toleration(f"{PREFIX}unreachable", 1))
    await with_status(here, pod, conditions=[{"type": "Ready", "status": "True"}])
    yield
    await eventually(lambda: fleet.cidrs("mortal"))
    await fleet.gets_taints("mortal", UNREACHABLE)
    await becomes(lambda: fleet.pod_readiness("p"), "False")
    await becomes(lambda: fleet.is_evicted("p"), True)


@_cases.append
async def network(ns, here):
    leftover = await ns.create(manual_endpoints("leftover", subset(["10.0.0.1"], http=80)))
    yield
    await here.go(leftover)
    # With an address, a Service could keep another case's range from going.
    await ns.create(service("web", clusterIP="None"))
    await ns.create(service("manual", selector=None, clusterIP="None"))
    manual = await ns.create(manual_endpoints("manual", subset(["10.0.0.1"], http=80)))
    await _count(ns, EndpointSlice, 2)
    await _count(ns, Endpoints, 2)
    await ns.create(bare_pod("p", nodeName="node-1"))
    await ns.patch(manual, subsets=[subset(["10.0.0.2"], http=80)])

    async def is_listed():
        slices, found = await ns.list(EndpointSlice), await ns.list(Endpoints)
        addresses = {e.addresses[0] for each in slices for e in each.endpoints}
        return len(addresses - {"10.0.0.1"}) == 2 and all(each.subsets for each in found)

    await eventually(is_listed)
    await ns.patch(manual, metadata={"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}})
    await _count(ns, EndpointSlice, 1)


@_cases.append
async def service_ranges(ns, here):
    yield
    made = await Objects(ns.client, "").make("r", kind=ServiceCIDR, spec={"cidrs": ["10.9.0.0/24"]})
    await here.until(made, lambda found: found.metadata.finalizers and found.status.conditions)
    await here.delete(made)
    await here.go(made)


@_cases.append
async def policy(ns, here):
    pod = await pod_on(here, None, "target")
    stale = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": ago(600)}
    await with_status(here, pod, conditions=[stale])
    yield
    await here.until(pod, lambda found: found.status.conditions[0].status == "False")
    target = await ns.create(stateful_set(3, template=PLACED))
    await rolls_out(ns, target, 3)
    scaler = await ns.create(autoscaler("web", resource(50), maxReplicas=2))
    limit, allowance = (
        await ns.create(quota("q", {"pods": 9})),
        await ns.create(budget(minAvailable=1)),
    )
    await here.until(scaler, lambda found: found.status.desired_replicas == 2)
    await here.until(limit, lambda found: found.status.used)
    await here.until(allowance, lambda found: found.status.expected_pods)


@_cases.append
async def tokens(ns, here):
    invalid = {"kubernetes.io/legacy-token-invalid-since": "2020-01-01"}
    robot = await here.make("robot", kind=ServiceAccount, secrets=[{"name": n} for n in "ab"])
    unused, old = [
        await ns.create(token_secret(n, "robot", labels))
        for n, labels in [("a", {}), ("b", invalid)]
    ]
    since = {"data": {"since": "2020-01-01"}}
    tracking = "kube-apiserver-legacy-service-account-token-tracking"
    await ns.client.patch(ConfigMap, tracking, since, namespace="kube-system")
    await asyncio.sleep(2)  # The tokens must be older than the clean-up period.
    yield
    await here.until(unused, lambda found: found.metadata.labels and found.data)
    await here.go(old)
    await here.until(robot, lambda found: len(found.secrets) == 1)
    await here.delete(robot)
    await _count(ns, Secret, 0)


@_cases.append
async def joining(ns, here):
    yield
    info = await Objects(ns.client, "kube-public").make("cluster-info", data={"kubeconfig": "k"})
    await ns.client.create(bootstrap_token("signer", usage_bootstrap_signing="true"))
    await here.go(
        await ns.client.create(bootstrap_token("oldone", expiration="2001-01-01T00:00:00Z"))
    )
    await here.until(info, lambda found: len(found.data) == 2)
    csr = await ns.client.create(request(KUBELET_CLIENT))
    await here.until(csr, lambda found: found.status.certificate)


@_cases.append
async def volumes(ns, here):
    yield
    room = Storeroom(ns)
    node, volume = await room.node("n"), await room.volume("v")
    await room.are_available()
    claim = await room.claim("v")
    await becomes(room.claims, {"v": ("Bound", "v")})
    user = await room.pod("user", node, "v")
    await room.play_attacher("v", "n")
    await becomes(lambda: room.listed(node), {room.in_status("v")})
    await ns.delete(user, grace_period_seconds=0)
    await becomes(room.attached, set())
    await here.delete(claim)
    await becomes(room.volumes, {"v": ("Released", "v")})
    await here.delete(volume)
    await here.go(volume)


@_cases.append
async def expanding(ns, here):
    yield
    room = Storeroom(ns)
    await room.storage_class(provisioner="kubernetes.io/aws-ebs", allowVolumeExpansion=True)
    await room.volume("v", csi=None, awsElasticBlockStore={"volumeID": "vol-1"})
    await room.are_available()
    claim = await room.claim("v")
    await becomes(room.claims, {"v": ("Bound", "v")})
    await ns.patch(claim, spec={"resources": {"requests": {"storage": "2Gi"}}})
    resizer = "volume.kubernetes.io/storage-resizer"
    await here.until(claim, lambda found: resizer in found.metadata.annotations)
    attributes = await Objects(ns.client, "").make(
        "fast", kind=VolumeAttributesClass, driverName="d", parameters={"iops": "1"}
    )
    await here.delete(attributes)
    await here.go(attributes)


@_cases.append
async def claims_of_pods(ns, here):
    await here.make("t", kind=ResourceClaimTemplate, spec={"spec": DEVICES})
    yield
    entries = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
    manifest = idle_pod("p", resourceClaims=entries, volumes=ephemeral("v"))
    pod = await ns.create(manifest)
    await _count(ns, PersistentVolumeClaim, 1)
    await here.until(pod, lambda found: found.status.resource_claim_statuses)
    (claim,) = await ns.list(ResourceClaim)
    await here.edit(claim, finalizers=[SCHEDULERS])
    await ns.patch(claim, status={"allocation": ALLOCATION})
    await here.edit(pod, labels={"synced": "again"})
    await here.until(claim, lambda found: found.status.reserved_for)
    await with_status(here, pod, phase="Succeeded")
    await here.go(claim)
