"""Migrations in the form of 1.37. This server lacks that, so a custom kind stands in for it."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from gated.migrations import StaleWidgets, conditions_of, ending_of
from kcm_controllers.lifecycle.storage_migration import StorageMigrator, controller
from objects import fresh_group, install_crd
from pyinformer import Manager
from pyinformer.api import find_condition
from pyinformer.api.storagemigration.v1 import StorageVersionMigration
from pyinformer.testing import lose_reply, refuse
from releases import with_newest_server
from sandbox import Sandbox, becomes
from waiting import eventually

SUCCEEDED = "Succeeded", "StorageVersionMigrationSucceeded"
FAILED = "Failed", "StorageVersionMigrationFailed"


@pytest.fixture
async def kind(client):
    await install_crd(client, group := fresh_group(), "Migration", "migrations", "Cluster")

    class Migration(
        StorageVersionMigration, group=group, version="v1", plural="migrations", namespaced=False
    ):
        pass

    return Migration


@pytest.fixture
async def widgets(client, namespace, plane):
    return await StaleWidgets.made_in(Sandbox(client, namespace, plane, None), 5)


@asynccontextmanager
async def migrating(client, kind, updates_crds=False, **options):
    manager = Manager("test", report_errors=False, **options)
    manager.add(StorageMigrator(kind, updates_crds=updates_crds))
    async with manager.running(client):
        yield


def patches(name):
    return lambda request: request.method == "PATCH" and request.path.endswith(f"/widgets/{name}")


async def is_held_up(client, migration):
    running = (await conditions_of(client, migration)).get("Running")
    return running and "transient error" in running.message


async def test_a_refusal_never_counts_as_migrated(
    client, proxy, proxied, kind, widgets, monkeypatch
):
    monkeypatch.setattr(controller, "_MAX_PER_SYNC", 2)
    before = await widgets.versions()
    proxy.intercept(patches("w0"), refuse(404))
    proxy.intercept(patches("w1"), lose_reply)
    relent = proxy.intercept(patches("w3"), refuse(409, "Conflict"), times=None)
    first, second = sorted(
        [await widgets.migrate(kind) for _ in "ab"],
        key=lambda m: (m.metadata.creation_timestamp, m.name),
    )
    async with migrating(proxied, kind):
        await eventually(lambda: sum(map(patches("w3"), proxy.requests)) > 1)
        assert await is_held_up(client, first)
        assert await conditions_of(client, second) == {}
        assert len(await widgets.versions() & before) == 2
        relent()
        await becomes(partial(ending_of, client, second), SUCCEEDED)
    assert await ending_of(client, first) == SUCCEEDED
    assert not await widgets.versions() & before


async def test_what_cannot_succeed_fails(client, proxy, proxied, kind, widgets):
    proxy.intercept(patches("w2"), refuse(422, "Invalid"), times=None)
    invalid, unknown = await widgets.migrate(kind), await widgets.migrate(kind, "gadgets")
    async with migrating(proxied, kind, clock=lambda: datetime.now(UTC) + timedelta(minutes=2)):
        for migration, message in (
            (invalid, "3/6 not yet migrated. "),
            (unknown, "resource does not"),
        ):
            await becomes(partial(ending_of, client, migration), FAILED)
            assert (await conditions_of(client, migration))["Failed"].message.startswith(message)


async def test_a_migration_that_the_go_binary_half_ended_is_ended(client, kind, widgets):
    migration = await widgets.migrate(kind)
    both = [{"type": t, "status": "True", "reason": SUCCEEDED[1]} for t in ("Running", "Succeeded")]
    await client.patch(kind, migration.name, {"status": {"conditions": both}}, subresource="status")
    async with migrating(client, kind):
        await becomes(partial(ending_of, client, migration), SUCCEEDED)


@with_newest_server
async def test_a_crd_loses_its_old_versions_only_after_a_clean_success(
    client, proxy, proxied, kind, widgets
):
    async def crd_after(migration, ending):
        await becomes(partial(ending_of, client, migration), ending)
        status = (await widgets.crd()).status
        condition = find_condition(status.conditions, "StorageMigrating")
        return condition.status, condition.reason, list(status.stored_versions)

    async with migrating(proxied, kind, updates_crds=True):
        proxy.intercept(patches("w0"), refuse(422, "Invalid"))
        failed = await crd_after(await widgets.migrate(kind), FAILED)
        assert failed == ("False", "MigrationFailed", ["v1", "v2"])

        relent = proxy.intercept(patches("w0"), refuse(500), times=None)
        migration = await widgets.migrate(kind)
        await eventually(partial(is_held_up, client, migration))
        await widgets.change_crd(names={"categories": ["changed"]})
        relent()
        assert await crd_after(migration, SUCCEEDED) == (
            "False",
            "MigrationSucceeded",
            ["v1", "v2"],
        )

        for _ in "ab":
            clean = await crd_after(await widgets.migrate(kind), SUCCEEDED)
            assert clean == ("False", "MigrationSucceeded", ["v2"])


async def test_a_busy_migration_ends_though_it_may_not_be_read(
    client, proxy, proxied, kind, widgets
):
    async def overtake(proxy, request):
        proxy.pause_watches("migrations")
        await client.patch(kind, migration.name, {"metadata": {"labels": {"busy": "yes"}}})
        return await proxy.forward(request)

    migration = await widgets.migrate(kind)
    forbidden = refuse(403, "Forbidden")
    proxy.intercept(lambda r: r.method == "GET" and migration.name in r.path, forbidden, None)
    proxy.intercept(lambda r: r.method == "PUT", overtake)
    async with migrating(proxied, kind):
        await becomes(partial(ending_of, client, migration), SUCCEEDED)
