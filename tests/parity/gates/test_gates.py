"""Feature gates, each way. The scenarios of one test run side by side."""

import re

import pytest

from gated import newest, turned_off, turned_on
from manager_port import ManagerPort
from pyinformer.testing import MetricsServer


@pytest.mark.cases(turned_on.cases)
async def test_gates_that_are_turned_on(cluster, cases, tmp_path, pytestconfig):
    implementation, port = pytestconfig.getoption("manager"), ManagerPort()
    async with MetricsServer(cluster.client) as metrics:
        scene = turned_on.Scene(cluster, metrics, tmp_path, implementation)
        await scene.prepare()
        flags = [*scene.flags, *port.flags]
        async with cluster.managers.running(implementation, turned_on.CONTROLLERS, flags):
            await cases.run(scene)
            values = await port.values()
            flagz, statusz = await port.text("/flagz"), await port.text("/statusz")

    if not cases.is_whole:  # The metrics count what all of the cases did.
        return
    for queue in (
        "ca_cert_publisher_cluster_trust_bundles",
        "storage-version-migrator-controller",
    ):
        assert values[f"workqueue_adds_total{{name={queue}}}"]
    assert values["device_taint_eviction_controller_pod_deletions_total"] == 5
    assert values["device_taint_eviction_controller_pod_deletion_duration_seconds_count"] == 5
    assert values["clustertrustbundle_publisher_sync_total{code=200}"]
    assert values["clustertrustbundle_publisher_sync_duration_seconds_count{code=200}"]
    assert values["kubernetes_feature_enabled{name=DRADeviceTaints,stage=ALPHA}"] == 1
    assert values["kubernetes_feature_enabled{name=MemoryQoS,stage=ALPHA}"] == 0
    assert re.search("kube-controller-manager flag[sz]", flagz)  # The title differs in 1.34.
    assert str(scene.ca_file) in flagz
    assert "kube-controller-manager statusz" in statusz


@pytest.mark.cases(turned_off.cases)
async def test_gates_that_are_turned_off(cluster, cases, pytestconfig):
    implementation = pytestconfig.getoption("manager")
    async with (
        MetricsServer(cluster.client) as metrics,
        cluster.managers.running(implementation, turned_off.CONTROLLERS, turned_off.FLAGS),
    ):
        await cases.run(cluster, metrics)


@pytest.mark.cases(newest.cases)
async def test_the_defaults_of_the_newest_release(cluster, cases, pytestconfig):
    if pytestconfig.getoption("manager") == "go":
        pytest.skip("the Go binary of 1.34 lacks these features")
    port = ManagerPort()
    await newest.extend_roles(cluster.client)
    async with (
        MetricsServer(cluster.client) as metrics,
        cluster.managers.running("kcm", newest.CONTROLLERS, [*newest.FLAGS, *port.flags]) as kcm,
    ):
        await cases.run(cluster, metrics)
        values, log = await port.values(), kcm.process.log.read_text()
        as_json = {"Accept": "application/json;v=v1beta1;g=config.k8s.io;as=Statusz"}
        statusz = await (await port.get("/statusz", headers=as_json)).json()

    def series(name):
        return {value for key, value in values.items() if key.startswith(name)}

    assert "kcm behaves as Kubernetes 1.37, but the server's release is 1.34" in log
    assert (statusz["kind"], statusz["emulationVersion"]) == ("Statusz", "1.37")
    assert [key for key in values if key.startswith("kubernetes_build_info") and "minor=37" in key]
    if not cases.is_whole:
        return
    assert 2 in series("statefulset_controller_statefulset_max_unavailable{")
    assert 0 in series("statefulset_controller_statefulset_unavailable_replicas{")
    assert 6 in series("horizontal_pod_autoscaler_controller_desired_replicas{hpa_name=q,")
    assert values["horizontal_pod_autoscaler_controller_num_horizontal_pod_autoscalers"] >= 3
