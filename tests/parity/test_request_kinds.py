"""Both managers run one scenario, and their audit logs must show the same kinds of request."""

import pytest

import every_write
from gated import turned_on
from gated.cluster import gated_cluster, gated_plane
from manager_under_test import Managers, audit_arguments
from pyinformer import Client
from pyinformer.testing import ControlPlane, MetricsServer, SimulatedNodes
from request_kinds import request_kinds

VERSION_FIRST = {
    # The cached version shows that the cache is neither behind nor ahead. After a conflict, kcm
    # reads the object and decides again, so the write lands whenever the Go binary's does.
    "clusterrole-aggregation-controller apply clusterroles",
    "cronjob-controller delete jobs Background",
    "deployment-controller delete replicasets",
    "endpoint-controller delete endpoints",
    "endpointslice-controller update endpointslices",
    "endpointslicemirroring-controller delete endpointslices",
    "endpointslicemirroring-controller update endpointslices",
    "generic-garbage-collector patch *",
    "kube-controller-manager delete secrets",
    "node-controller patch pods/status",
    "pod-garbage-collector patch pods/status",
    "token-cleaner delete secrets",
    "ttl-after-finished-controller delete jobs Foreground",
    # A token that has just been used must not be invalidated. The next sweep tries again.
    "legacy-service-account-token-cleaner patch secrets",
}
"""The writes that kcm sends with a resourceVersion, and the Go binary without."""

ONLY_GO = {
    # The version in kcm's write does the work of these reads.
    "kube-controller-manager get secrets",
    "node-controller get pods",
    "ttl-after-finished-controller get jobs",
    # kcm reads the volume only if the cached one is not bound to the claim.
    "expand-controller get persistentvolumes",
    # The annotation follows from the volume's type alone, so no version of the claim matters.
    "expand-controller patch persistentvolumeclaims/status if version",
}
ONLY_KCM = {
    "expand-controller patch persistentvolumeclaims/status",
    # These confirm what the Go binary takes from its caches, before something is given up.
    "endpoint-controller get services",
    "generic-garbage-collector list *",
    "pod-garbage-collector get nodes",
    "resource-claim-controller get pods",
    "service-cidrs-controller list ipaddresses",
    "service-cidrs-controller list servicecidrs",
}
BY_CHANCE = {
    # A manager sends these only when one of its caches is behind another.
    "cronjob-controller get cronjobs",
    "cronjob-controller get jobs",
    "deployment-controller list replicasets",
    "disruption-controller get statefulsets/scale",
    "endpointslice-controller delete endpointslices",
    "persistent-volume-binder get persistentvolumes",
}


@pytest.fixture(autouse=True)
def _manager_stays_sound(pytestconfig):
    """The test starts its own managers, and takes too long for every run of the suite."""
    if pytestconfig.getoption("manager") != "go":
        pytest.skip("it runs both managers, and only with --manager=go")


async def kinds_sent_by(implementation, directory):
    directory.mkdir()
    arguments = [
        *audit_arguments(directory, "Request"),
        "--disable-admission-plugins=ServiceAccount",
    ]
    async with (
        ControlPlane(scheduler=False, api_server_args=arguments) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client, 1, heartbeat_interval=1) as nodes,
    ):
        cases = await every_write.prepare(client, plane, nodes.behave)
        managers, flags = Managers(plane, directory), every_write.flags(plane)
        async with managers.running(implementation, every_write.CONTROLLERS, flags) as manager:
            await cases.run()
            return request_kinds(manager.requests())


async def test_kcm_sends_the_go_binary_s_kinds_of_request(tmp_path):
    go, kcm = [await kinds_sent_by(each, tmp_path / each) for each in ("go", "kcm")]

    # A UID keeps no write from the object that it is meant for, so kcm is free to add one.
    writes = {kind for kind in kcm if kind.verb not in ("get", "list")}
    assert {kind for kind in writes if not kind.precondition} <= go
    go, kcm = (
        {str(kind).removesuffix(" if uid") for kind in each} - BY_CHANCE for each in (go, kcm)
    )
    versioned = {f"{kind} if version" for kind in VERSION_FIRST}
    assert go - kcm == ONLY_GO | VERSION_FIRST
    assert kcm - go == ONLY_KCM | (versioned - go)


GATED_USERS = (
    "device-taint-eviction-controller",
    "kube-apiserver-serving-clustertrustbundle-publisher",
    "storage-version-migrator-controller",
)
GATED_ONLY_GO = {
    # kcm sends the cached version in place of this read.
    "device-taint-eviction-controller get pods",
    "device-taint-eviction-controller patch pods/status",
}
# The Go binary's publisher has an informer of its own, which lists only if it cannot stream.
GATED_MAYBE_GO = {"kube-apiserver-serving-clustertrustbundle-publisher list clustertrustbundles"}
GATED_ONLY_KCM = {
    "device-taint-eviction-controller patch pods/status if version",
    # These confirm the taint and the reservation before a pod is evicted.
    "device-taint-eviction-controller get devicetaintrules",
    "device-taint-eviction-controller get resourceclaims",
    "device-taint-eviction-controller get resourceslices",
}


async def gated_kinds_sent_by(implementation, directory):
    directory.mkdir()
    async with (
        gated_plane(directory) as plane,
        gated_cluster(plane, directory) as cluster,
        MetricsServer(cluster.client) as metrics,
    ):
        scene = turned_on.Scene(cluster, metrics, directory, implementation)
        await scene.prepare()
        running = cluster.managers.running(implementation, turned_on.CONTROLLERS, scene.flags)
        async with running as manager:
            await turned_on.cases.run(scene)
            kinds = request_kinds(manager.requests())
    return {str(kind).removesuffix(" if uid") for kind in kinds if kind.user in GATED_USERS}


async def test_so_do_the_controllers_behind_gates(tmp_path):
    go, kcm = [await gated_kinds_sent_by(each, tmp_path / each) for each in ("go", "kcm")]
    assert go - kcm - GATED_MAYBE_GO == GATED_ONLY_GO
    assert kcm - go == GATED_ONLY_KCM
