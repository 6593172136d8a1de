"""ResourceQuotas. Objects are made before their quota, or the numbers would be admission's."""

from contextlib import AsyncExitStack
from functools import partial

from admission import until_forbidden
from objects import config_map
from policy_objects import container, quota, scalable_kind, volume_claim
from pyinformer.api.core.v1 import Service
from pyinformer.api.resource.v1 import ResourceClaim
from sandbox import becomes
from workloads import HOLD, bare_pod, replica_set, with_metadata

CONTROLLERS = ["serviceaccount", "resourcequota"]
PLENTY = "1P"
UNSCHEDULED = {"schedulingGates": [{"name": "example.com/never"}]}


async def used(ns, obj):
    return (await ns.get(obj)).status.to_dict().get("used", {})


async def counts(ns, name, expected, uncounted=(), **spec):
    """Makes a quota, and waits for exactly this text in its status."""
    hard = dict.fromkeys([*expected, *uncounted], PLENTY)
    made = await ns.create(quota(name, hard, **spec))
    await becomes(partial(used, ns, made), expected)
    assert (await ns.get(made)).status.to_dict()["hard"] == hard
    return made


async def test_compute(ns):
    special = {"example.com/gpu": "2", "hugepages-2Mi": "4Mi"}
    starting = [
        container("side", sidecar=True, cpu="100m", memory="512Mi"),
        container("init", cpu="2", memory="1Mi"),
    ]
    app = container(cpu="250m", memory="1Gi", limits={"cpu": "1", "memory": "2Gi", **special})
    await ns.create(bare_pod("a", app, initContainers=starting, **UNSCHEDULED))
    whole = {"requests": {"cpu": "1"}, "limits": {"cpu": "1500m"}}
    disk = container(cpu="1m", **{"ephemeral-storage": "1500M"})
    await ns.create(bare_pod("b", disk, resources=whole, **UNSCHEDULED))
    await counts(
        ns,
        "compute",
        {
            "pods": "2",
            "count/pods": "2",
            "cpu": "3100m",
            "requests.cpu": "3100m",
            "limits.cpu": "2500m",
            "memory": "1536Mi",
            "limits.memory": "2Gi",
            "requests.ephemeral-storage": "1500M",
            "limits.ephemeral-storage": "0",
            "hugepages-2Mi": "4Mi",
            "requests.hugepages-2Mi": "4Mi",
            "requests.example.com/gpu": "2",
            "requests.example.com/other": "0",
        },
        uncounted=["limits.example.com/gpu", "example.com/gpu"],
    )


async def test_what_ends_makes_room(ns):
    ns.behave(start_after=None)
    done, held, gone = [
        await ns.create(with_metadata(bare_pod(name, **UNSCHEDULED), finalizers=finalizers))
        for name, finalizers in [("done", []), ("held", [HOLD]), ("gone", [])]
    ]
    limit = await ns.create(quota("q", {"pods": "3", "count/pods": "9"}))
    await becomes(partial(used, ns, limit), {"pods": "3", "count/pods": "3"})
    extra = with_metadata(bare_pod("extra", **UNSCHEDULED), namespace=ns.name)
    await until_forbidden(partial(ns.client.create, extra, dry_run=True))

    await ns.patch(done, status={"phase": "Succeeded"})
    await becomes(partial(used, ns, limit), {"pods": "2", "count/pods": "3"})
    await ns.delete(held)
    await ns.delete(gone)
    await becomes(partial(used, ns, limit), {"pods": "0", "count/pods": "2"})
    await ns.patch(limit, spec={"hard": {"pods": None, "secrets": "1"}})
    await becomes(partial(used, ns, limit), {"secrets": "0", "count/pods": "2"})


async def test_a_resize_counts_at_its_larger_size_unless_refused(ns):
    pod = await ns.create(bare_pod("a", container(cpu="2", limits={"cpu": "3"}), **UNSCHEDULED))
    limit = await counts(ns, "q", {"cpu": "2", "limits.cpu": "3"})
    held = {"requests": {"cpu": "1"}, "limits": {"cpu": "4"}}
    status = {**container(), "resources": held, "allocatedResources": {"cpu": "1500m"}}
    await ns.patch(pod, status={"containerStatuses": [status]})
    await counts(ns, "pending", {"cpu": "2", "limits.cpu": "4"})
    refused = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    await ns.patch(pod, status={"conditions": [refused]})
    await ns.delete(await ns.create(bare_pod("b", container(limits={"cpu": "1"}), **UNSCHEDULED)))
    await becomes(partial(used, ns, limit), {"cpu": "1500m", "limits.cpu": "4"})


def selecting(scope, operator, *values):
    term = {"scopeName": scope, "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [term]}}


async def test_scopes(ns):
    term = {"topologyKey": "zone", "namespaceSelector": {}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    for pod in (
        bare_pod("plain"),
        bare_pod("timed", container(cpu="1m"), activeDeadlineSeconds=600),
        bare_pod("urgent", container(cpu="1m"), priorityClassName="system-cluster-critical"),
        bare_pod("apart", container(cpu="1m"), affinity=apart),
    ):
        await ns.create(pod.merge({"spec": UNSCHEDULED}))
    await ns.create(volume_claim("fast", "1Gi", volumeAttributesClassName="fast"))
    await ns.create(volume_claim("plain", "2Gi"))
    cases = [
        ({"scopes": ["BestEffort"]}, "1"),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, "2"),
        ({"scopes": ["Terminating"]}, "1"),
        ({"scopes": ["CrossNamespacePodAffinity"]}, "1"),
        ({"scopes": ["PriorityClass"]}, "1"),
        (selecting("PriorityClass", "In", "system-cluster-critical", "other"), "1"),
        (selecting("PriorityClass", "NotIn", "system-cluster-critical"), "3"),
        ({"scopes": ["NotBestEffort"], **selecting("PriorityClass", "DoesNotExist")}, "2"),
    ]
    for index, (spec, pods) in enumerate(cases):
        await counts(ns, f"q{index}", {"pods": pods, "count/serviceaccounts": "0"}, **spec)
    for operator, size in ("In", "1Gi"), ("NotIn", "2Gi"):
        spec = selecting("VolumeAttributesClass", operator, "fast")
        await counts(ns, operator.lower(), {"requests.storage": size}, **spec)


async def test_storage_services_and_devices(ns):
    await ns.create(volume_claim("a", "1Gi", storageClassName="gold"))
    await ns.create(volume_claim("b", "512Mi"))
    ports = [{"name": "a", "port": 1}, {"name": "b", "port": 2}]
    services = [
        await ns.create(Service.from_dict({"metadata": {"name": n}, "spec": {"ports": ports, **s}}))
        for n, s in {
            "node": {"type": "NodePort"},
            "inner": {},
            "balanced": {"type": "LoadBalancer"},
            "direct": {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False},
        }.items()
    ]
    choices = [
        {"name": "two", "deviceClassName": "gpu", "count": 2},
        {"name": "five", "deviceClassName": "gpu", "count": 5},
        {"name": "all", "deviceClassName": "nic", "allocationMode": "All"},
    ]
    requests = [
        {"name": "one", "exactly": {"deviceClassName": "gpu"}},
        {"name": "any", "firstAvailable": choices},
    ]
    manifest = {"metadata": {"name": "c"}, "spec": {"devices": {"requests": requests}}}
    claim = await ns.create(ResourceClaim.from_dict(manifest))
    gpus, nics = (f"{name}.deviceclass.resource.k8s.io/devices" for name in ("gpu", "nic"))
    expected = {
        "persistentvolumeclaims": "2",
        "requests.storage": "1536Mi",
        "gold.storageclass.storage.k8s.io/requests.storage": "1Gi",
        "gold.storageclass.storage.k8s.io/persistentvolumeclaims": "1",
        "tin.storageclass.storage.k8s.io/persistentvolumeclaims": "0",
        "services": "4",
        "services.nodeports": "4",
        "services.loadbalancers": "2",
        gpus: "6",
        nics: "32",
    }
    limit = await counts(ns, "q", expected)
    await ns.patch(services[0], spec={"type": "ClusterIP"})
    await ns.delete(claim)
    freed = {"services.nodeports": "2", gpus: "0", nics: "0"}
    await becomes(partial(used, ns, limit), expected | freed)
    for service in services:
        await ns.delete(service)


async def test_object_counts(ns):
    settings = await ns.create(config_map("a", ns.name))
    await ns.create(replica_set(0))
    expected = {
        "configmaps": "1",
        "count/configmaps": "1",
        "count/replicasets.apps": "1",
        "count/jobs.batch": "0",
        "resourcequotas": "1",
    }
    limit = await counts(ns, "q", expected, uncounted=["count/nils.example.com", "count/events"])
    await ns.delete(settings)
    await becomes(partial(used, ns, limit), expected | {"configmaps": "0", "count/configmaps": "0"})


async def test_a_custom_kind_is_counted_once_it_is_served(ns, managers, pytestconfig):
    name = "count/herds.quota.example.com"
    limit = await counts(ns, "q", {"secrets": "0"}, uncounted=[name])
    async with scalable_kind(ns.client, "quota.example.com") as kind, AsyncExitStack() as stack:
        if pytestconfig.getoption("manager") == "go":  # It looks for new kinds only every 30 s.
            await stack.enter_async_context(managers.another("go", ["resourcequota"]))
        await becomes(partial(used, ns, limit), {"secrets": "0", name: "0"})
        herd = await ns.create(kind.from_dict({"metadata": {"name": "h"}}))
        await becomes(partial(used, ns, limit), {"secrets": "0", name: "1"})
        await ns.delete(herd)
        await becomes(partial(used, ns, limit), {"secrets": "0", name: "0"})
        await ns.delete(limit)
