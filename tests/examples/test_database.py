"""The database operator, tested with the public fixtures and under its generated RBAC."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from commands import EXAMPLES, PYINFORMER, finish
from database import health, manager
from database.kinds import AlphaDatabase, AlphaSpec, Backup, Database, DatabaseSpec, Storage
from database.uptime import UptimeCheck
from database.validation import major_version
from pyinformer import load_yaml
from pyinformer.api import Quantity, find_condition
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import (
    ConfigMap,
    Event,
    Namespace,
    PersistentVolumeClaim,
    Pod,
    Secret,
    Service,
)
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.client import Forbidden
from pyinformer.testing import (
    ControlPlane,
    PodBehaviour,
    assert_round_trip,
    eventually,
    install_crds,
)

# These tests also run on the released example, which gives the second reason.
READY = "ChildrenReady", "PodReady"
HERE = EXAMPLES / "database"
CONFIG, SHOP = load_yaml((HERE / "sample.yaml").read_bytes())
(UPTIME_CRD,) = load_yaml((HERE / "uptime.crd.yaml").read_bytes())


@pytest.fixture
async def kube_plane():
    """The plugin's own control plane would keep running for the rest of the suite."""
    async with ControlPlane() as plane:
        yield plane


@pytest.fixture
async def postgres(monkeypatch):
    """A loopback server that gets every probe, and answers its StartupMessage with `reply`."""

    async def answer(reader, writer):
        with closing(writer):
            if await reader.read(100) == b"\0\0\0\x17\0\3\0\0user\0postgres\0\0":
                writer.write(state.reply)

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        state = SimpleNamespace(reply=b"R", address=server.sockets[0].getsockname())
        monkeypatch.setattr(health, "address_of", lambda pod: state.address)
        monkeypatch.setattr(health, "INTERVAL", 0.1)
        yield state


def test_conversion_loses_nothing():
    spec = DatabaseSpec(
        image="postgres:16",
        storage=Storage(size=Quantity("5Gi"), class_name="fast"),
        backup=Backup(enabled=True, schedule="@hourly", keep_days=2),
        config_map="config",
        tls_secret="tls",
        evictable=True,
    )
    old = AlphaDatabase(spec=AlphaSpec(disk_size=Quantity("2Gi"), backup_days=30))
    assert_round_trip(manager, Database(spec=spec), Database(spec=DatabaseSpec()), SHOP, old)


@pytest.mark.parametrize(
    ("image", "major"),
    [
        ("postgres:17.2-bookworm", "17"),
        ("registry.test:5000/postgres:16@sha256:12", "16"),
        ("registry.test:5000/postgres", None),
        ("postgres@sha256:12", None),
        ("postgres:latest", None),
    ],
)
def test_major_version(image, major):
    assert major_version(image) == major


async def test_a_probe_of_something_else_gets_no_response(postgres):
    for postgres.reply in b"", b"HTTP/1.1 400":
        assert await health.probe(*postgres.address) == "NoResponse"


async def test_the_imported_module_is_current():
    printed = await finish(*PYINFORMER, "import", "uptime.crd.yaml", cwd=HERE)
    assert printed.out == (HERE / "uptime.py").read_text()


async def test_a_database_from_creation_to_deletion(
    postgres, kube_client, kube_namespace, kube_controllers, kube_nodes, kube_run_manager
):
    client, namespace = kube_client, kube_namespace

    def get(kind, name="shop"):
        return client.get(kind, name, namespace=namespace)

    def patch(kind, name, change):
        return client.patch(kind, name, change, namespace=namespace)

    async def exist(kind, *names):
        async def check():
            assert {each.name for each in await client.list(kind, namespace=namespace)} == {*names}

        await eventually(check)

    async def reports(type, *reasons):
        async def check():
            condition = find_condition((await get(Database)).status.conditions, type)
            assert (condition and condition.reason) in reasons

        await eventually(check)

    async def rolls_after(change):
        async def replaced():
            assert (await get(Pod, "shop-0")).uid != before.uid

        before = await get(Pod, "shop-0")
        await change
        await eventually(replaced)
        await reports("Ready", *READY)

    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    await client.patch(Namespace, namespace, {"metadata": {"labels": restricted}})
    await kube_run_manager(manager)

    # A Database of the old version waits for its ConfigMap, and then starts.
    metadata = ObjectMeta(name="shop", namespace=namespace)
    spec = AlphaSpec(disk_size=Quantity("2Gi"), config=CONFIG.name, backups=True)
    await client.create(AlphaDatabase(metadata=metadata, spec=spec))
    await reports("Ready", "ConfigMissing")
    await reports("Healthy", "NoPod")
    await client.create(CONFIG.merge({"metadata": {"namespace": namespace}}))
    await reports("Ready", *READY)
    assert (await get(AlphaDatabase)).status.host == f"shop.{namespace}.svc"
    data = await get(PersistentVolumeClaim, "data-shop-0")
    assert (data.status.phase, data.status.capacity["storage"]) == ("Bound", Quantity("2Gi"))
    password = await get(Secret, (await get(Database)).status.password_secret)
    assert len(password.data["password"]) == 32
    await exist(Service, "shop", "shop-pods")
    await exist(CronJob, "shop-backup")
    budget = await get(PodDisruptionBudget)
    assert budget.spec.max_unavailable == 0
    assert (
        budget.spec.selector.match_labels.items()
        <= (await get(Pod, "shop-0")).metadata.labels.items()
    )

    # The daemon follows what the server answers.
    await reports("Healthy", "Accepting")
    postgres.reply = b"E"
    await reports("Healthy", "Rejecting")

    # The optional kind comes. The manager notices that while the next steps run.
    await install_crds(client, UPTIME_CRD)

    # The webhook sees writes of either version.
    for kind, change, message in [
        (Database, {"image": "postgres:18"}, "18 cannot read the data of 17"),
        (Database, {"image": "postgres"}, "must start with PostgreSQL's major version"),
        (Database, {"storage": {"size": "0"}}, "above zero"),
        (AlphaDatabase, {"diskSize": "1Gi"}, "the storage cannot change"),
    ]:
        with pytest.raises(Forbidden, match=message):
            await patch(kind, "shop", {"spec": change})
    with pytest.raises(Forbidden, match="no dot"):
        await client.create(SHOP.replace(metadata=metadata.replace(name="shop.eu")))

    # The pod rolls when the ConfigMap or the Secret that the Database names changes.
    await rolls_after(patch(ConfigMap, CONFIG.name, {"data": {"postgresql.conf": "work_mem=8MB"}}))
    await patch(Database, "shop", {"spec": {"tlsSecret": "tls"}})
    await reports("Ready", "ConfigMissing")
    tls = Secret(metadata=metadata.replace(name="tls"), data={"tls.crt": b"1", "tls.key": b"1"})
    await rolls_after(client.create(tls))
    await rolls_after(patch(Secret, "tls", {"data": {"tls.crt": b"2"}}))
    assert "--ssl=on" in (await get(Pod, "shop-0")).spec.containers[0].args

    # The optional kind goes, and the controller still works: backups are switched off and on.
    await exist(UptimeCheck, "shop")
    assert (await get(UptimeCheck)).to_dict()["spec"]["requireTLS"] is True
    await client.delete(CustomResourceDefinition, UPTIME_CRD.name)
    await eventually(lambda: not manager.caches.is_served(UptimeCheck))
    await patch(Database, "shop", {"spec": {"backup": {"enabled": False}}})
    await exist(CronJob)
    await patch(Database, "shop", {"spec": {"backup": {"enabled": True}}})
    await exist(CronJob, "shop-backup")
    assert await get(Secret, password.name) == password

    # A deletion waits for the final backup, and leaves only the dumps and the user's own objects.
    await client.delete(Database, "shop", namespace=namespace)
    job = f"shop-final-{(await get(Database)).uid[:8]}"

    async def is_dumping():
        return (await get(Job, job)).status.ready == 1

    await eventually(is_dumping)
    assert (await get(Database)).metadata.finalizers
    assert (await get(StatefulSet)).status.ready_replicas == 1

    # A failed backup keeps the data, and deleting its Job tries again.
    async def failure_is_shown():
        events = await client.list(Event, namespace=namespace)
        assert any(f"the Job {job} failed" in event.message for event in events)

    await patch(Job, job, {"spec": {"activeDeadlineSeconds": 1}})
    await eventually(failure_is_shown)
    assert (await get(Database)).metadata.finalizers
    await client.delete(Job, job, namespace=namespace, propagation="Background")
    kube_nodes.behave(PodBehaviour(exit_after=0), selector={"job-name": job})
    for kind in Database, StatefulSet, Service, PodDisruptionBudget, CronJob, Job, Pod:
        await exist(kind)
    await exist(Secret, "tls")
    await exist(PersistentVolumeClaim, "shop-backups")

    # A deletion that removes the server first does not wait for a backup that cannot be made.
    await client.create(SHOP.replace(metadata=metadata))
    await reports("Ready", *READY)
    await client.delete(Database, "shop", namespace=namespace, propagation="Foreground")
    await exist(Database)
