"""After a scenario for every controller, a manager must have the metrics in `go_metrics.txt`.

With `--manager=go`, the test shows that the file is right.
"""

import re
from fnmatch import fnmatch
from pathlib import Path

import every_write
import metric_values
from manager_port import ManagerPort
from manager_under_test import Managers, audit_arguments
from pyinformer import Client
from pyinformer.testing import ControlPlane, SimulatedNodes

RECORD = Path(__file__).with_name("go_metrics.txt")

NO_MEANING = [
    # These describe Go's runtime, its process collector and its registry of metrics.
    *("go_*", "process_network_*", "process_virtual_memory_max_bytes"),
    *(
        "cardinality_*",
        "disabled_metrics_total",
        "hidden_metrics_total",
        "registered_metrics_total",
    ),
    # The Go binary links the API server's library. Most of these stay at zero there, and the rest
    # count the callers of its own port.
    *("aggregator_*", "apiextensions_*", "apiserver_*", "authentica*", "authorization_*"),
    # kcm has no release of its own beside the one in kubernetes_build_info.
    "version_info",
    # These count client-go's own caches and paths.
    *("rest_client_transport_*", "rest_client_exec_plugin_*", "leader_election_slowpath_total"),
]
NOT_MEASURED = [
    # Each would add to the cost of every request.
    *("rest_client_*_size_bytes", "rest_client_rate_limiter_duration_seconds"),
    "rest_client_request_retries_total",
]
ABSENT_QUEUES = {
    # kcm follows its files without a queue, and lacks that controller.
    *("DynamicCABundle-csr-controller", "DynamicClientCertificate"),
    *("DynamicServingCertificateController", "validatingadmissionpolicy-status"),
    # In kcm, the controller's main queue has this work too.
    *("disruption_recheck", "garbage_collector_attempt_to_orphan", "job_orphan_pod"),
    "resourcequota_priority",
    # kcm does this work as each event comes, or in a periodic scan.
    *("daemonset-node-updates", "garbage_collector_graph_changes", "noexec_taint_node"),
    *("orphaned_pods_nodes", "resource_quota_controller_resource_changes"),
}
BY_CHANCE = ["pod_gc_collector_force_delete_pod_errors_total", "volume_operation_total_errors"]
"""These appear with a first conflict, if there is one."""
ONLY_KCM = ["controller_runtime_*", "pyinformer_*", "python_*"]


def shapes(text, ignored):
    """A line for each metric, with its name, its type, its labels and its buckets."""
    found = set()
    for name, type in re.findall(r"^# TYPE (\S+) (\S+)$", text, re.M):
        if any(fnmatch(name, each) for each in ignored):
            continue
        suffix = "_bucket" if type == "histogram" else ""
        samples = re.findall(rf"^{name}{suffix}(?:\{{(.*)\}})? ", text, re.M)
        pairs = [pair for each in samples for pair in re.findall(r'(\w+)="(.*?)"', each)]
        labels = sorted({label for label, _ in pairs} - {"le"})
        bounds = dict.fromkeys(value for label, value in pairs if label == "le")
        assert samples, name
        found.add(" ".join([name, type, f"{{{','.join(labels)}}}", *bounds]))
    return found


async def test_the_metrics_are_the_go_binarys(tmp_path, pytestconfig):
    implementation, port = pytestconfig.getoption("manager"), ManagerPort()
    arguments = [*audit_arguments(tmp_path), "--disable-admission-plugins=ServiceAccount"]
    async with (
        ControlPlane(scheduler=False, api_server_args=arguments) as plane,
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client, 1, heartbeat_interval=1) as nodes,
    ):
        cases = await every_write.prepare(client, plane, nodes.behave)
        flags = [*every_write.flags(plane), *port.flags, "--leader-elect"]
        flags.append("--pvclaimbinder-sync-period=1s")
        async with Managers(plane, tmp_path).running(
            implementation, every_write.CONTROLLERS, flags
        ):
            await cases.run()
            await metric_values.check(client, plane, nodes.behave, port)
            assert await port.admits("/healthz")
            reply = await port.get("/metrics", headers={"Accept-Encoding": "gzip"})
            text, slis = await reply.text(), await port.text("/metrics/slis")
            values = await port.values() | await port.values("/metrics/slis")

    assert reply.headers["Content-Encoding"] == "gzip"
    is_go = implementation == "go"
    ignored = [*BY_CHANCE, *([*NO_MEANING, *NOT_MEASURED] if is_go else ONLY_KCM)]
    found = shapes(text, ignored) | {f"/metrics/slis {each}" for each in shapes(slis, ())}
    queues = set(re.findall(r'^workqueue_depth\{name="(.*)"\}', text, re.M))
    queues -= ABSENT_QUEUES if is_go else {"csrcleaner"}  # Go's cleaner has no queue.
    found |= {f"queue {name}" for name in queues}
    assert found == set(RECORD.read_text().splitlines())

    assert [name for name in queues if not values[f"workqueue_adds_total{{name={name}}}"]] == []
    assert re.search(r'^kubernetes_build_info.*git_version="v1\.34\..*minor="34"', text, re.M)
    for name in "leaderElection", "deployment-controller":
        assert values[f"kubernetes_healthcheck{{name={name},type=healthz}}"] == 1
        assert (
            values[f"kubernetes_healthchecks_total{{name={name},status=success,type=healthz}}"] == 1
        )
    assert values[
        "pod_gc_collector_force_delete_pods_total{namespace=garbage,reason=out-of-service}"
    ]
    assert values["running_managed_controllers{manager=kube-controller-manager,name=nodeipam}"] == 1
