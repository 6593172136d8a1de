"""ResourceQuotas."""

import pytest

from objects import config_map
from policy_objects import quota
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ReplicationController, ResourceQuota, Secret, Service
from pyinformer.client import Forbidden
from sandbox import becomes
from tests.parity.conformance import steps
from tests.parity.conformance.steps import PAUSE, strategic_patch, update, workload
from waiting import eventually

DONGLE = "example.com/dongle"
HARD = {
    "pods": "5",
    "services": "10",
    "services.nodeports": "1",
    "services.loadbalancers": "1",
    "replicationcontrollers": "10",
    "resourcequotas": "1",
    "cpu": "1",
    "memory": "500Mi",
    "configmaps": "2",
    "secrets": "10",
    "persistentvolumeclaims": "10",
    "requests.storage": "10Gi",
    "ephemeral-storage": "50Gi",
    "gold.storageclass.storage.k8s.io/persistentvolumeclaims": "10",
    "gold.storageclass.storage.k8s.io/requests.storage": "10Gi",
    "count/replicasets.apps": "5",
    f"requests.{DONGLE}": "3",
}
BURSTABLE = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "400Mi"},
}


def _pod(name, resources=None, **spec):
    containers = [steps.container(PAUSE, resources=resources or {})]
    nowhere = {"x-test.k8s.io/unsatisfiable": "not-schedulable"}
    return steps.pod(name, containers=containers, nodeSelector=nowhere, **spec)


async def _shows(ns, limit, member, expected):
    async def read():
        return (await ns.get(limit)).status.to_dict().get(member)

    await becomes(read, expected)


async def _uses(ns, limit, used):
    """Waits for these amounts, and for zero of everything else that the quota limits."""
    await _shows(ns, limit, "used", dict.fromkeys(limit.spec.hard, "0") | used)


async def _create(ns, obj):
    """Admission refuses everything until its own cache has the quota's first status."""
    await eventually(lambda: ns.create(obj), ignoring=(Forbidden,))


async def _counts_and_releases(ns, objects, used, refused=(), **hard):
    at_first = {"resourcequotas": "1", "configmaps": "1"}
    limit = await ns.create(quota("test-quota", HARD | hard))
    await _uses(ns, limit, at_first)
    for each in objects:
        await _create(ns, each)
    for each in refused:
        with pytest.raises(Forbidden, match="exceeded quota"):
            await ns.create(each)
    await _uses(ns, limit, at_first | used)
    for each in objects:
        await ns.delete(each, grace_period_seconds=0)
    await _uses(ns, limit, at_first)


async def a_new_quota_gets_its_status(ns):
    await _counts_and_releases(ns, [], {})


async def services_are_counted(ns):
    def service(name, type):
        spec = {"type": type, "ports": [{"port": 80, "targetPort": 80}]}
        return Service.from_dict({"metadata": {"name": name}, "spec": spec})

    allowed = [service("test-service", "ClusterIP"), service("test-service-np", "NodePort")]
    used = {"services": "2", "services.nodeports": "1"}
    await _counts_and_releases(ns, allowed, used, [service("test-service-lb", "LoadBalancer")])


async def a_secret_is_counted(ns):
    data = {f"data-{n}": f"value-{n}\n" for n in (1, 2, 3)}
    secret = Secret(metadata={"name": "test-secret"}, string_data=data)
    await _counts_and_releases(ns, [secret], {"secrets": "1"}, secrets="1")


async def a_config_map_is_counted(ns):
    await _counts_and_releases(ns, [config_map("test-configmap", a="b")], {"configmaps": "2"})


async def a_replication_controller_is_counted(ns):
    owner = workload(ReplicationController, "test-rc", 0, {"name": "test-rc"})
    await _counts_and_releases(ns, [owner], {"replicationcontrollers": "1"})


async def a_replica_set_is_counted(ns):
    owner = workload(ReplicaSet, "test-rs", 0, {"name": "test-rs"})
    await _counts_and_releases(ns, [owner], {"count/replicasets.apps": "1"})


async def a_pod_is_counted(ns):
    requests = {"cpu": "500m", "memory": "252Mi", "ephemeral-storage": "30Gi"}
    large = {"requests": {**requests, DONGLE: "2"}, "limits": {DONGLE: "2"}}
    refused = [
        _pod("fail-pod", {"requests": {"cpu": "600m", "memory": "100Mi"}}),
        _pod("fail-pod-for-extended-resource", large),
    ]
    used = {**requests, "pods": "1", f"requests.{DONGLE}": "2"}
    await _counts_and_releases(ns, [_pod("test-pod", large)], used, refused)


async def _each_scope_counts_its_own(ns, hard, used, pods_by_scope):
    limits = {}
    for scope in pods_by_scope:
        limits[scope] = await ns.create(quota(f"quota-{scope.lower()}", hard, scopes=[scope]))
        await _uses(ns, limits[scope], {})
    for own_scope, pod in pods_by_scope.items():
        await _create(ns, pod)
        for scope, limit in limits.items():
            await _uses(ns, limit, used if scope == own_scope else {})
        await ns.delete(pod, grace_period_seconds=0)
        await _uses(ns, limits[own_scope], {})


async def the_scopes_of_best_effort(ns):
    pods = {"BestEffort": _pod("pfpod"), "NotBestEffort": _pod("burstable-pod", BURSTABLE)}
    await _each_scope_counts_its_own(ns, {"pods": "5"}, {"pods": "1"}, pods)


async def the_scopes_of_terminating(ns):
    names = "pods", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"
    hard = dict(zip(names, ["5", "1", "500Mi", "2", "1Gi"], strict=True))
    used = dict(zip(names, ["1", "500m", "200Mi", "1", "400Mi"], strict=True))
    pods = {
        "NotTerminating": _pod("test-pod", BURSTABLE),
        "Terminating": _pod("terminating-pod", BURSTABLE, activeDeadlineSeconds=3600),
    }
    await _each_scope_counts_its_own(ns, hard, used, pods)


async def the_status_follows_each_change_of_the_limits(ns):
    limit = await ns.create(quota("test-quota", {"cpu": "1", "memory": "500Mi"}))
    await update(ns, limit, {"spec": {"hard": {"cpu": "2", "memory": "1Gi"}}})
    await _shows(ns, limit, "hard", {"cpu": "2", "memory": "1Gi"})
    await strategic_patch(ns, limit, {"spec": {"hard": {"memory": "750Mi"}}})
    await _shows(ns, limit, "hard", {"cpu": "2", "memory": "750Mi"})
    await ns.client.delete_collection(ResourceQuota, namespace=ns.name)
    await steps.none_left(ns, ResourceQuota)


@steps.mostly_waits
async def a_status_that_was_overwritten_is_put_right(ns):
    first, second = {"cpu": "500m", "memory": "500Mi"}, {"cpu": "1", "memory": "1Gi"}
    limit = await ns.create(quota("e2e-rq-status-abcde", first))
    await update(ns, limit, {"status": {"hard": first, "used": None}}, "status")
    await strategic_patch(ns, limit, {"spec": {"hard": second}})
    for hard in second, {"cpu": "2", "memory": "2Gi"}:
        await strategic_patch(ns, limit, {"status": {"hard": hard}}, "status")
        await _shows(ns, limit, "hard", second)
    await _uses(ns, limit, {})
