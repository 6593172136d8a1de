"""What 1.37 does by default and the Go binary of 1.34 cannot, as upstream's source has it."""

from functools import partial

from autoscaling import AT_ONCE
from batch_objects import job
from claims import SCHEDULERS, consumer, device_claim, ephemeral, idle_pod, mounting, volume_claim
from gated.autoscalers import scaled_by_a_queue, size
from gated.cluster import ON_A_NODE, gate_flag
from gated.devices import BROKEN, Devices
from gated.turned_on import evicted, held_rollout
from policy_objects import container, quota
from pyinformer.api import find_condition, with_owner
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.api.resource.v1 import DeviceClass, ResourceClaim
from sandbox import becomes
from sets import has_status, images, set_image
from side_by_side import Cases
from waiting import eventually
from workloads import HOLD, bare_pod, with_metadata

CONTROLLERS = [
    *("device-taint-eviction-controller", "horizontalpodautoscaling", "job", "pvc-protection"),
    *("resource-claim-controller", "resourcequota", "statefulset"),
]
FLAGS = [
    *("--emulated-version=1.37", "--horizontal-pod-autoscaler-sync-period=500ms"),
    gate_flag(["DRADeviceTaintRules"], False),  # This server's rules have no status.
]
_FOR_A_POD = {"resource.kubernetes.io/extended-resource-claim": "true"}

cases = Cases()


async def extend_roles(client):
    """Adds the rule that the stock role has in 1.37."""
    rule = {"apiGroups": [""], "resources": ["persistentvolumeclaims/status"], "verbs": ["update"]}
    patch = [{"op": "add", "path": "/rules/-", "value": rule}]
    await client.patch(
        ClusterRole, "system:controller:pvc-protection-controller", patch, type="json"
    )


@cases.add
async def a_bound_claim_tells_whether_it_is_unused(cluster, _):
    ns = await cluster.sandbox()
    unused = "True", "NoPodsUsingPVC", "No pods are currently referencing this PVC"
    used = "False", "PodUsingPVC", "A pod is currently referencing this PVC"

    async def bound(claim):
        return await ns.patch(await ns.create(claim), status={"phase": "Bound"})

    async def says(claim, expected):
        await becomes(partial(ns.condition, claim, "Unused"), expected)

    pending, claim = await ns.create(volume_claim("pending")), await bound(volume_claim("data"))
    await says(claim, unused)
    first = await ns.create(idle_pod("first", placed=False, volumes=mounting("data")))
    await says(claim, used)
    await ns.patch(first, status={"phase": "Succeeded"})
    await says(claim, unused)
    second = await ns.create(idle_pod("second", volumes=mounting("data")))
    await says(claim, used)
    await ns.delete(second, grace_period_seconds=0)
    await says(claim, unused)

    pod = await ns.create(idle_pod("p", volumes=[*ephemeral("own"), *ephemeral("foreign")]))
    await says(await bound(with_owner(volume_claim("p-own"), pod)), used)
    await says(await bound(volume_claim("p-foreign")), unused)
    assert await ns.conditions(pending) == {}


@cases.add
async def an_autoscaler_wakes_only_what_it_put_to_sleep(cluster, metrics):
    ns = await cluster.sandbox()
    scaled = partial(scaled_by_a_queue, ns, metrics, minReplicas=0, behavior=AT_ONCE)
    # This server leaves an autoscaler's generation to its creator.
    target, hpa = await scaled("q", 0, 2, metadata={"generation": 7})
    paused, other = await scaled("paused", 500, 0)
    asleep = "True", "ScaledToZero", "the HPA controller scaled the workload to zero"
    await becomes(partial(ns.condition, hpa, "ScaledToZero"), asleep)
    assert (await ns.get(hpa)).status.observed_generation == 7
    # The condition is written before the target is scaled.
    await becomes(partial(size, ns, target), 0)

    # As if the write of the status had failed.
    await ns.patch(hpa, status={"conditions": None})
    await ns.patch(target, status={"replicas": 0})
    metrics.set_external(ns.name, "q", 300)
    awake = "False", "NotScaledToZero", "the HPA controller did not scale the workload to zero"
    await becomes(partial(ns.condition, hpa, "ScaledToZero"), awake)
    assert await size(ns, target) == 3

    await ns.scale(target, 0)
    why = "scaling is disabled since the replica count of the target is zero"
    for each, its_target in (hpa, target), (other, paused):
        await becomes(
            partial(ns.condition, each, "ScalingActive"), ("False", "ScalingDisabled", why)
        )
        assert await size(ns, its_target) == 0


@cases.add
async def a_higher_minimum_wakes_the_target(cluster, metrics):
    ns = await cluster.sandbox()
    target, hpa = await scaled_by_a_queue(ns, metrics, "q", 0, 1, minReplicas=0, behavior=AT_ONCE)
    await becomes(partial(size, ns, target), 0)
    await ns.patch(target, status={"replicas": 0})
    await ns.patch(hpa, spec={"minReplicas": 6})
    await becomes(partial(size, ns, target), 6)


@cases.add
async def a_suspended_job_loses_its_start_time(cluster, _):
    ns = await cluster.sandbox()
    work = await ns.create(job(template=ON_A_NODE))

    async def state():
        status = (await ns.get(work)).status
        suspended = find_condition(status.conditions, "Suspended")
        return status.start_time is not None, suspended and suspended.status

    await becomes(state, (True, None))
    await ns.patch(work, spec={"suspend": True})
    await becomes(state, (False, "True"))
    await ns.patch(work, spec={"suspend": False})
    await becomes(state, (True, "False"))


@cases.add
async def a_parallel_set_recovers_from_a_broken_revision(cluster, _):
    ns, web = await held_rollout(cluster, 3, "Parallel", maxUnavailable=2)
    await has_status(ns, web, replicas=3, updatedReplicas=2, readyReplicas=1)
    await set_image(ns, web, "app:2")
    await has_status(ns, web, updatedReplicas=3, readyReplicas=3)
    assert await images(ns, web) == ["app:2"] * 3


@cases.add
async def claimed_devices_count_as_extended_resources(cluster, _):
    ns = await cluster.sandbox()
    manifest = {"metadata": {"name": "gpus"}, "spec": {"extendedResourceName": "example.com/gpu"}}
    await ns.client.create(DeviceClass.from_dict(manifest))
    one = {"example.com/gpu": "1"}
    pod = await ns.create(bare_pod("p", container(limits=one, **one)))
    for name in "made", "second":
        await ns.create(with_owner(with_metadata(device_claim(name), annotations=_FOR_A_POD), pod))
    plain = await ns.create(device_claim("plain"))
    names = "requests.example.com/gpu", "requests.deviceclass.resource.kubernetes.io/gpus"
    limits = await ns.create(quota("limits", dict.fromkeys(names, "9")))

    async def used():
        found = (await ns.get(limits)).status.used
        return [found[name].value for name in names if name in found]

    await becomes(used, [3, 3])
    await ns.delete(plain)
    await becomes(used, [2, 2])
    await ns.delete(pod)
    await ns.delete(device_claim("second"))
    await becomes(used, [1, 1])


@cases.add
async def a_claim_for_extended_resources_counts_as_the_pods(cluster, _):
    devices = Devices(ns := await cluster.sandbox())
    one = {"example.com/gpu": "1"}
    manifest = bare_pod("p", container(limits=one, **one), nodeName="no-such-node")
    pod = await ns.create(with_metadata(manifest, finalizers=[HOLD]))
    claim = await ns.create(with_owner(device_claim("made", SCHEDULERS), pod))
    result = {"request": "gpu", "driver": devices.driver, "pool": "p", "device": "a"}
    allocation = {"devices": {"results": [result]}}
    await ns.patch(claim, status={"allocation": allocation, "reservedFor": [consumer(pod)]})
    mapping = {"containerName": "app", "resourceName": "example.com/gpu", "requestName": "gpu"}
    made = {"resourceClaimName": "made", "requestMappings": [mapping]}
    await ns.patch(pod, status={"extendedResourceClaimStatus": made})
    await devices.user("by-rule", "q", "a")
    await devices.rule("ignored", pool="q")

    await devices.publish("p", a=[BROKEN])
    await becomes(partial(evicted, ns), {"p"})
    await ns.patch(pod, status={"phase": "Failed"})

    async def is_released():
        return [each.name for each in await ns.list(ResourceClaim)] == ["by-rule"]

    await eventually(is_released)


@cases.add
async def only_a_pools_newest_slices_count(cluster, _):
    devices = Devices(ns := await cluster.sandbox())
    newer = await devices.publish("p", 2, a=[], b=[BROKEN])
    await devices.publish("p", 1, a=[BROKEN], b=[])
    await devices.user("a", "p", "a")
    await devices.user("b", "p", "b")
    await becomes(partial(evicted, ns), {"b"})
    await ns.client.delete(type(newer), newer.name)
    await becomes(partial(evicted, ns), {"a", "b"})
