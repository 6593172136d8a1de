"""Odd values that the Go binary takes for its flags."""

import re

import pytest

from manager_port import ManagerPort
from manager_under_test import command
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import Node, ServiceAccount
from sandbox import Sandbox
from waiting import eventually
from workloads import deployment

ZERO_OR_LESS = """
    authentication-token-webhook-cache-ttl authorization-webhook-cache-authorized-ttl
    authorization-webhook-cache-unauthorized-ttl cluster-signing-duration controller-start-interval
    endpoint-updates-batch-period endpointslice-updates-batch-period
    horizontal-pod-autoscaler-cpu-initialization-period
    horizontal-pod-autoscaler-downscale-stabilization
    horizontal-pod-autoscaler-initial-readiness-delay leader-elect-lease-duration
    leader-elect-renew-deadline leader-elect-retry-period min-resync-period
    mirroring-endpointslice-updates-batch-period namespace-sync-period node-monitor-grace-period
    node-startup-grace-period pvclaimbinder-sync-period resource-quota-sync-period
    route-reconciliation-period
"""
NUMBERS = """
    concurrent-endpoint-syncs concurrent-gc-syncs concurrent-namespace-syncs concurrent-rc-syncs
    concurrent-replicaset-syncs concurrent-resource-quota-syncs
    concurrent-serviceaccount-token-syncs concurrent-ttl-after-finished-syncs
    horizontal-pod-autoscaler-tolerance kube-api-qps large-cluster-size-threshold
    node-cidr-mask-size node-cidr-mask-size-ipv4 node-cidr-mask-size-ipv6 node-eviction-rate
    secondary-node-eviction-rate terminated-pod-gc-threshold unhealthy-zone-threshold
"""
UNUSED = """
    --cluster-cidr=junk --service-cluster-ip-range=junk --leader-elect-resource-lock=junk
    --leader-migration-config=junk --external-cloud-volume-plugin=junk --tls-min-version=junk
    --tls-cipher-suites=junk --tls-cert-file=junk --cluster-signing-cert-file=junk
"""
SPELLINGS = """
    --emulated-version=v1.34 --feature-gates=:MemoryQoS=true --help=false --version=v1.34.3-own
    --concurrent_job_syncs 0x800 --cluster-name -x --node-monitor-period -1s --
"""


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, behave=None)


async def test_it_works_with_negative_and_unused_values(start, ns):
    flags = [f"--{name}=-1s" for name in ZERO_OR_LESS.split()]
    flags += [f"--{name}=-1" for name in NUMBERS.split()]
    flags += ["--kube-api-burst=0", *UNUSED.split(), *SPELLINGS.split()]
    await ns.create(deployment(1))
    async with start(['"*"'], *flags):
        (made,) = await eventually(lambda: ns.list(ReplicaSet), 60)
        await eventually(lambda: ns.list(ServiceAccount))
        # Its controller has no workers.
        assert not (await ns.get(made)).status.observed_generation


async def test_it_works_with_zeros(start, ns):
    flags = [f"--{name}=0" for name in (*ZERO_OR_LESS.split(), *NUMBERS.split())]
    flags += ["--kube-api-burst=0", "--allocate-node-cidrs", "--cluster-cidr=010.0.0.0/16"]
    node = await ns.client.create(Node(metadata={"name": ns.name}))

    async def has_its_range_and_is_silent():
        found = await ns.client.get(Node, node.name)
        statuses = {each.status for each in found.status.conditions}
        return (found.spec.pod_cidr, statuses) == ("10.0.0.0/24", {"Unknown"})

    async with start(["nodeipam", "nodelifecycle"], *flags):
        await eventually(has_its_range_and_is_silent, 60)


async def test_a_master_needs_no_scheme_and_no_kubeconfig(plane, ns, pytestconfig, tmp_path):
    relay = [plane.binary("kubectl"), f"--kubeconfig={plane.kubeconfig}", "proxy", "--port=0"]
    relay = await plane.spawn("kubectl-proxy", relay)
    address = await eventually(lambda: re.search(r"127[.\d]+:\d+", relay.log.read_text()), 60)
    arguments = [
        *("env", "-u", "KUBECONFIG", f"HOME={tmp_path}"),
        *command(plane, pytestconfig.getoption("manager"), ["serviceaccount"]),
        *("--kubeconfig=", "--use-service-account-credentials=false", f"--master={address[0]}"),
    ]
    manager = await plane.spawn("with-master", arguments)
    try:
        await eventually(lambda: ns.list(ServiceAccount), 60)
    finally:
        await manager.stop()
        await relay.stop()
        print(manager.log.read_text())


async def test_it_leads_with_no_controller(start, leases):
    async with start([], *leases.flags):
        assert (await eventually(leases.holders, 60))["main"]


async def test_the_flags_of_metrics(start, leases):
    port = ManagerPort()
    flags = [
        "--disabled-metrics=cronjob_controller_job_creation_skew_duration_seconds",
        "--allow-metric-labels=rest_client_requests_total,method=GET,POST",
    ]

    async def has_renewed():
        names = " ".join(await port.values())
        return "method=unexpected" in names and "name=cronjob" in names

    async with start(["cronjob"], *flags, *leases.flags, *port.flags):
        await port.opens()
        await eventually(has_renewed)
        text = await port.text()
    assert set(re.findall(r'method="(\w+)"', text)) == {"GET", "POST", "unexpected"}
    assert 'workqueue_depth{name="cronjob"}' in text
    assert "creation_skew" not in text
