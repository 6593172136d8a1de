"""`--enable-leader-migration`: some controllers run under a second Lease."""

import pytest

from manager_port import ManagerPort
from pyinformer.api.apps.v1 import ReplicaSet
from pyinformer.api.core.v1 import ConfigMap, Pod, ServiceAccount
from sandbox import Sandbox
from waiting import eventually
from workloads import deployment

CONTROLLERS = ["serviceaccount-token", "serviceaccount", "root-ca-cert-publisher"]
CONTROLLERS += ["deployment", "replicaset"]

CONFIGURATION = """\
\ufeff# Deployments move, and the CA's publisher has moved already.
kind: LeaderMigrationConfiguration
apiVersion: controllermanager.config.k8s.io/v1
leaderName: moving
controllerLeaders:
- {name: deployment-controller, component: kube-controller-manager}
- {name: replicaset-controller, component: "*"}
- {name: root-ca-certificate-publisher-controller, component: cloud-controller-manager}
- {name: serviceaccount, component: cloud-controller-manager}  # An alias names nothing.
"""


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, behave=None)


@pytest.fixture
def migration(tmp_path):
    (file := tmp_path / "migration.yaml").write_text(CONFIGURATION, newline="\r\n")
    return ["--enable-leader-migration=true", f"--leader-migration-config={file}"]


async def test_migrated_controllers_need_both_leases(start, leases, migration, ns):
    port = ManagerPort()
    await leases.give("moving", "another")
    await ns.create(deployment(1))

    async def leads(name):
        return (await port.values()).get(f"leader_election_master_status{{name={name}}}")

    async def contends():
        return await leads("moving") == 0

    async with start(CONTROLLERS, *migration, *leases.flags, *port.flags) as manager:
        await eventually(lambda: ns.list(ServiceAccount), 60)
        await eventually(contends)
        assert not await ns.list(ReplicaSet)

        await leases.give("moving", "")
        await eventually(lambda: ns.list(Pod))
        holders = await leases.holders()
        assert holders["moving"] == holders["main"]
        assert (await leads("main"), await leads("moving")) == (1, 1)
        assert (await port.values())["workqueue_adds_total{name=deployment}"] > 0
        assert not await ns.list(ConfigMap)

        await leases.give("moving", "another")
        await eventually(lambda: manager.exit_code is not None)
        assert manager.exit_code == 1


async def test_a_standby_leaves_the_default_migration_lease_alone(start, leases):
    port = ManagerPort()
    await leases.give("main", "another")

    async def stands_by():
        return "leader_election_master_status{name=main}" in await port.values()

    async def has_both():
        holders = await leases.holders()
        return holders.get("cloud-provider-extraction-migration") == holders["main"]

    async with start(CONTROLLERS, "--enable-leader-migration=true", *leases.flags, *port.flags):
        await port.opens()
        await eventually(stands_by)
        assert await leases.holders() == {"main": "another"}
        await leases.give("main", "")
        await eventually(has_both)


async def test_without_an_election_everything_runs(start, leases, migration, ns):
    await ns.create(deployment(1))
    async with start(CONTROLLERS, *migration):
        await eventually(lambda: ns.list(Pod), 60)
        await eventually(lambda: ns.list(ConfigMap))
    assert await leases.holders() == {}


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [("leaderName: moving", "", "leaderName"), ('component: "*"', "component: ''", "component")],
)
async def test_a_wrong_configuration_is_refused(start, migration, tmp_path, right, wrong, named):
    (tmp_path / "migration.yaml").write_text(CONFIGURATION.replace(right, wrong))
    async with start(CONTROLLERS, *migration) as manager:
        await eventually(lambda: manager.exit_code, 60)
        assert named in manager.log.read_text().splitlines()[-1]


async def test_kcm_releases_both_leases_when_it_stops(start, leases, migration, ns, pytestconfig):
    if pytestconfig.getoption("manager") == "go":
        pytest.skip("the Go binary leaves its Leases to expire")
    await ns.create(deployment(1))
    async with start(CONTROLLERS, *migration, *leases.flags) as manager:
        await eventually(lambda: ns.list(Pod), 60)
        assert await manager.stop(grace=30) == 0
    assert await leases.holders() == {"main": "", "moving": ""}
