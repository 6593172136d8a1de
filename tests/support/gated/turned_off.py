"""What both managers do with gates off, while the server has them on."""

from functools import partial

from autoscaling import resource, running
from batch_objects import job
from claims import DEVICES, idle_pod
from gated.autoscalers import autoscaled, scaled_by_a_queue, size
from gated.cluster import ON_A_NODE, gate_flag
from gated.turned_on import held_rollout, terminating
from network_objects import service
from policy_objects import container, quota
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Namespace
from pyinformer.api.discovery.v1 import EndpointSlice
from pyinformer.api.resource.v1 import ResourceClaim, ResourceClaimTemplate
from sandbox import becomes
from sets import has_status
from side_by_side import Cases
from waiting import eventually
from workloads import bare_pod, deployment, replica_set

CONTROLLERS = [
    *("deployment", "endpointslice", "horizontalpodautoscaling", "job", "replicaset"),
    *("resource-claim-controller", "resourcequota", "statefulset"),
]
_USUALLY_ON = [
    *("DRAAdminAccess", "DRAPrioritizedList", "InPlacePodVerticalScaling", "JobManagedBy"),
    *("PodDeletionCost", "PodLevelResources", "PreferSameTrafficDistribution"),
]
FLAGS = [gate_flag(_USUALLY_ON, False), "--horizontal-pod-autoscaler-sync-period=500ms"]

cases = Cases()


@cases.add
async def a_stale_count_of_terminating_pods_is_removed(cluster, _):
    ns = await cluster.sandbox()
    web = await ns.create(deployment(1, template=ON_A_NODE))
    await has_status(ns, web, availableReplicas=1)
    for each in web, *await ns.children(web, ReplicaSet):
        for count in 2, 0:
            written = await ns.patch(each, status={"terminatingReplicas": count})
            assert written.status.terminating_replicas == count
            await becomes(partial(terminating, ns, each), None)


@cases.add
async def an_autoscalers_own_tolerance_is_ignored(cluster, metrics):
    ns = await cluster.sandbox()
    behavior = {"scaleUp": {"tolerance": "0.9"}}
    target, _ = await scaled_by_a_queue(ns, metrics, "q", 1200, behavior=behavior)
    await becomes(partial(size, ns, target), 12)


@cases.add
async def an_autoscaler_goes_by_the_containers_requests(cluster, metrics):
    ns = await cluster.sandbox()
    whole = {"resources": {"requests": {"cpu": "400m"}}}
    pod = await ns.create(bare_pod("web", container(cpu="100m"), nodeName="no-such-node", **whole))
    await ns.patch(pod, status=running())
    metrics.set_usage(ns.name, pod.name, {"app": {"cpu": "200m"}})
    target, _ = await autoscaled(ns, "web", 1, resource(50))
    await becomes(partial(size, ns, target), 4)


@cases.add
async def a_set_updates_one_pod_at_a_time(cluster, _):
    ns, web = await held_rollout(cluster, 3, "Parallel", maxUnavailable=3)
    await has_status(ns, web, replicas=3, updatedReplicas=1, readyReplicas=2)


@cases.add
async def a_job_that_names_another_controller_is_run(cluster, _):
    ns = await cluster.sandbox()
    await eventually(partial(ns.children, await ns.create(job(managedBy="example.com/other"))))


@cases.add
async def the_cost_of_deleting_a_pod_is_ignored(cluster, _):
    ns = await cluster.sandbox()
    web = await ns.create(replica_set(2, template={"spec": {"nodeName": "no-such-node"}}))
    await has_status(ns, web, replicas=2)
    cheap, restarted = await ns.children(web)
    await ns.patch(
        cheap, metadata={"annotations": {"controller.kubernetes.io/pod-deletion-cost": "-9"}}
    )
    await ns.patch(restarted, status={"containerStatuses": [{"name": "app", "restartCount": 3}]})
    await ns.manager_catches_up()
    await ns.scale(web, 1)
    await becomes(partial(ns.pod_names, web), {cheap.name})


@cases.add
async def only_prefer_close_gives_hints(cluster, _):
    ns = await cluster.sandbox()
    await ns.create(bare_pod("web", **ON_A_NODE["spec"]))
    await ns.create(service(trafficDistribution="PreferSameNode"))

    async def hints_of_ready_endpoints():
        endpoints = [e for each in await ns.list(EndpointSlice) for e in each.endpoints]
        return [each.hints for each in endpoints if each.conditions.ready]

    await becomes(hints_of_ready_endpoints, [None])


@cases.add
async def a_quota_counts_the_specs_of_containers(cluster, _):
    ns = await cluster.sandbox()
    whole = {"resources": {"requests": {"cpu": "400m"}}}
    await ns.create(bare_pod("whole", container(cpu="100m"), **whole))
    resized = await ns.create(bare_pod("resized", container(cpu="100m")))
    actual = {"name": "app", "resources": {"requests": {"cpu": "2"}}}
    await ns.patch(resized, status={"containerStatuses": [actual]})
    await ns.manager_catches_up()
    limits = await ns.create(quota("limits", {"requests.cpu": "10"}))

    async def used():
        return (await ns.get(limits)).status.to_dict().get("used")

    await becomes(used, {"requests.cpu": "200m"})


@cases.add
async def no_claim_is_made_that_needs_a_gate(cluster, _):
    ns = await cluster.sandbox()
    label = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    await ns.client.patch(Namespace, ns.name, label)
    [request] = DEVICES["devices"]["requests"]
    for name, changed, problem in (
        (
            "admin",
            {"exactly": {**request["exactly"], "adminAccess": True}},
            "admin access is requested",
        ),
        (
            "choice",
            {"firstAvailable": [{"name": "a", **request["exactly"]}]},
            "template includes a prioritized list of subrequests",
        ),
    ):
        spec = {"spec": {"devices": {"requests": [{"name": "gpu", **changed}]}}}
        await ns.create(ResourceClaimTemplate.from_dict({"metadata": {"name": name}, "spec": spec}))
        entries = [{"name": "gpu", "resourceClaimTemplateName": name}]
        pod = await ns.create(idle_pod(name, resourceClaims=entries))

        async def is_refused(pod=pod, problem=problem):
            messages = [message for *_, message in await ns.events(pod)]
            assert f"PodResourceClaim gpu: {problem}, but the feature is disabled" in messages

        await eventually(is_refused)
    assert not await ns.list(ResourceClaim)
