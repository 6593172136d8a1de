"""What the garbage collector must not do when its caches lag or the server fails it."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from kcm_controllers.lifecycle.garbagecollector import GarbageCollector
from kcm_controllers.lifecycle.garbagecollector.collector import ABSENCE_SECONDS
from kcm_controllers.lifecycle.garbagecollector.controller import Timeouts
from objects import fresh_group
from owning import Objects, asks, custom_kind, dead_reference, reference, repeated
from pyinformer import Manager
from pyinformer.api.apps.v1 import ControllerRevision
from pyinformer.api.core.v1 import Namespace, Secret
from pyinformer.client import NotFound
from pyinformer.testing import hang, refuse
from replies import rewriting
from waiting import eventually
from workloads import HOLD


@pytest.fixture
def here(client, namespace):
    return Objects(client, namespace)


@pytest.fixture
def collecting(here, proxied, caplog):
    @asynccontextmanager
    async def collecting(sync=600, listing=600, orphaning=600):
        manager = Manager("kcm", namespace=here.namespace)
        manager.add(GarbageCollector(timeouts=Timeouts(sync, listing, orphaning)))
        async with manager.running(proxied):
            await here.collector_passes()
            yield
        assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []

    return collecting


def reads(suffix):
    return asks("GET", suffix)


async def pause(here, proxy, kind):
    """Stop the watch of `kind`, once it is known to work."""
    await here.go(await here.make("probe", dead_reference(), kind=kind))
    proxy.pause_watches(kind.resource_type.plural)


async def test_a_healthy_cluster_costs_no_request_but_for_the_caches(here, proxy, collecting):
    owner = await here.make("owner", kind=Secret)
    await here.make("child", reference(owner))
    async with collecting():
        await here.make("late-child", reference(owner))
        await here.collector_passes()
    assert [r.path for r in proxy.requests if r.path.endswith(("owner", "child"))] == []
    assert [r.path for r in proxy.requests if r.path.endswith("/events")] == []
    for request in proxy.requests:
        if request.is_watch:
            assert "as=PartialObjectMetadata" in request.headers["Accept"]


async def test_an_owner_that_the_cache_lacks_or_mistakes_keeps_its_dependents(
    here, proxy, collecting
):
    predecessor = await here.make("renewed", kind=Secret)
    async with collecting():
        await pause(here, proxy, Secret)
        await here.delete(predecessor)
        owners = [await here.make(name, kind=Secret) for name in ("renewed", "unseen")]
        children = [await here.make(f"of-{each.name}", reference(each)) for each in owners]
        await asyncio.gather(*(repeated(proxy, reads(f"secrets/{o.name}")) for o in owners))
        await here.are_untouched(*children)

        await here.delete(owners[1])  # No event tells of this.
        await here.go(children[1])
        proxy.resume_watches("secrets")
        await here.collector_passes()
        await here.are_untouched(children[0])


async def test_a_dependent_that_has_changed_unseen_is_kept(here, proxy, collecting):
    owner, heir = await here.make("owner"), await here.make("heir")
    adopted, replaced, raced = [
        await here.make(name, reference(owner), kind=Secret)
        for name in ("adopted", "replaced", "raced")
    ]

    async def orphan_first(proxy, request):
        await here.edit(raced, ownerReferences=None)
        return await proxy.forward(request)

    async with collecting():
        await pause(here, proxy, Secret)
        proxy.intercept(asks("DELETE", "raced"), orphan_first)
        adopted = await here.edit(adopted, ownerReferences=[reference(heir)])
        await here.delete(replaced)
        replaced = await here.make("replaced", kind=Secret)
        await asyncio.gather(repeated(proxy, reads("secrets/raced")), here.delete(owner))

        await here.collector_passes()
        await here.are_untouched(adopted, replaced)
        assert (await here.current(raced)).owner_refs == ()


async def test_only_a_404_that_names_the_owner_proves_its_absence(here, proxy, collecting):
    async def no_such_page(proxy, request):
        return web.Response(status=404, text="404 page not found")

    async def cut(proxy, request):
        request.cut()
        return web.Response()

    faults = [refuse(403), refuse(503), refuse(404, "NotFound"), no_such_page, cut]
    names = [f"owner-{number}" for number in range(len(faults))]
    mends = [proxy.intercept(reads(n), f, None) for n, f in zip(names, faults, strict=True)]
    async with collecting():
        children = [await here.make(f"{name}-child", dead_reference(name=name)) for name in names]
        unaskable = await here.make("unaskable", dead_reference(name="../secrets/a"))
        await asyncio.gather(*(repeated(proxy, reads(name), 3) for name in names))
        await here.are_untouched(*children, unaskable)
        for mend in mends:
            mend()
        await here.go(*children)


async def test_an_owner_that_is_back_keeps_its_dependents(here, proxy, collecting):
    """A restore of etcd brings an owner back with its UID, before its watch can say so."""
    async with collecting():
        await pause(here, proxy, Secret)
        owner = await here.make("owner", kind=Secret)
        absent = refuse(404, "NotFound", details={"name": owner.name})
        proxy.intercept(reads("secrets/owner"), absent)
        await here.go(await here.make("before", reference(owner)))

        await asyncio.sleep(ABSENCE_SECONDS)
        child = await here.make("after", reference(owner))
        await repeated(proxy, reads("secrets/owner"))
        await here.are_untouched(child)


async def test_an_owner_that_is_back_with_its_crd_keeps_its_dependents(here, proxy, collecting):
    """Its watch has reported its deletion, and a server that is starting does not serve it yet."""

    def as_deletion(line):
        return line.replace(b'{"type":"MODIFIED"', b'{"type":"DELETED"')

    async with custom_kind(here.client) as kind:
        owner = await here.make("w", kind=kind)
        child = await here.make("child", reference(owner))
        proxy.intercept(lambda r: r.is_watch and reads("/widgets")(r), rewriting(as_deletion), None)
        async with collecting():
            await here.go(await here.make("probe", dead_reference(), kind=kind))
            proxy.intercept(reads("widgets/w"), refuse(404, "NotFound"), None)
            await here.edit(owner, labels={"deleted": "in-the-watch"})
            await repeated(proxy, reads("widgets/w"))
            await here.are_untouched(child)


async def test_finalizers_wait_for_dependents_that_the_cache_lacks(here, proxy, collecting):
    async with collecting():
        await pause(here, proxy, Secret)
        parent, owner = await here.make("parent"), await here.make("owner")
        orphan = await here.make("orphan", reference(parent), kind=Secret)
        blocker = await here.make("blocker", reference(owner, True), kind=Secret, finalizers=[HOLD])
        await here.delete(parent, "Orphan")
        await here.delete(owner, "Foreground")

        await here.go(parent)
        assert (await here.current(orphan)).owner_refs == ()
        await here.terminate(blocker)
        await repeated(proxy, reads("/secrets"))
        assert await here.finalizers(owner) == ("foregroundDeletion",)
        await here.edit(blocker, finalizers=None)
        await here.go(owner)

        proxy.resume_watches("secrets")  # The orphan now appears with an owner that is gone.
        await here.go(await here.make("last", dead_reference(), kind=Secret))
        assert await here.current(orphan)


async def test_a_kind_that_cannot_be_listed_holds_nothing_up_and_loses_no_orphan(
    here, proxy, collecting
):
    mend = proxy.intercept(reads("/secrets"), refuse(500), None)
    hidden_owner = await here.make("hidden-owner", kind=Secret)
    child = await here.make("child", reference(hidden_owner))
    parent, waiting = await here.make("parent"), await here.make("waiting")
    hidden_child = await here.make("hidden-child", reference(parent), kind=Secret)
    async with collecting(sync=1, orphaning=1):
        await here.delete(parent, "Orphan")
        await here.delete(waiting, "Foreground")
        await here.go(parent, waiting)
        await repeated(proxy, reads("secrets/hidden-owner"))
        await here.are_untouched(child, hidden_child)
        await here.delete(hidden_owner)
        await here.go(child)

        mend()
        await here.until(hidden_child, lambda found: found and not found.owner_refs)


async def test_only_an_orphaning_waits_out_a_passing_failure(here, proxy, collecting):
    parent, waiting = await here.make("parent"), await here.make("waiting")
    async with collecting():
        await pause(here, proxy, Secret)
        hidden_child = await here.make("hidden-child", reference(parent), kind=Secret)
        mend = proxy.intercept(reads("/secrets"), refuse(500), None)
        await here.delete(parent, "Orphan")
        await here.delete(waiting, "Foreground")
        await here.go(waiting)
        await repeated(proxy, reads("/secrets"), 3)
        assert await here.finalizers(parent) == ("orphan",)

        mend()
        await here.go(parent)
        assert (await here.current(hidden_child)).owner_refs == ()


async def test_a_list_that_hangs_does_not_keep_a_finalizer_on(here, proxy, collecting):
    owner = await here.make("owner")
    async with collecting(listing=0.5):
        await here.go(await here.make("probe", dead_reference(), kind=Secret))
        proxy.intercept(reads("/secrets"), hang, None)
        proxy.requests.clear()
        await here.delete(owner, "Foreground")
        await here.go(owner)
        assert any(map(reads("/secrets"), proxy.requests))


async def test_a_namespace_whose_deletes_hang_leaves_workers_to_the_others(
    here, proxy, proxied, client
):
    def is_stuck(request):
        return request.method == "DELETE" and f"/{here.namespace}/" in request.path

    other = Objects(client, f"{here.namespace}-other")
    await Objects(client, "").make(other.namespace, kind=Namespace)
    mend = proxy.intercept(is_stuck, hang, None)
    garbage = [await here.make(f"g{number}", dead_reference()) for number in range(15)]
    manager = Manager("kcm")
    manager.add(GarbageCollector(workers=2))
    async with manager.running(proxied):
        await eventually(lambda: sum(map(is_stuck, proxy.requests)) == 2)
        await other.collector_passes()
        stuck = list(filter(is_stuck, proxy.requests))
        assert len(stuck) == 2
        mend()
        for request in stuck:
            request.cut()
        await here.go(*garbage)


async def test_a_revision_in_another_writers_form_is_never_lost(here, proxy, collecting):
    async def parent_and_revision(name, data):
        parent = await here.make(name)
        metadata = json.dumps({"name": name, "ownerReferences": [reference(parent)]})
        path = f"/apis/apps/v1/namespaces/{here.namespace}/controllerrevisions"
        body = f'{{"metadata":{metadata},"revision":1,"data":{data}}}'.encode()
        await here.client.request("POST", path, body=body)
        await here.delete(parent, "Orphan")
        return parent, await here.client.get(ControllerRevision, name, namespace=here.namespace)

    parent, unsorted = await parent_and_revision("unsorted", '{"b":1.0,"a":{}}')
    # The server encodes this anew for any patch, and then refuses it as a change of `data`.
    stuck, spaced = await parent_and_revision("spaced", '{"a": 1}')
    async with collecting():
        await asyncio.gather(here.go(parent), repeated(proxy, asks("PATCH", "/spaced")))
        assert (await here.current(unsorted)).owner_refs == ()
        assert await here.finalizers(stuck) == ("orphan",)
        await here.are_untouched(spaced)
        await here.delete(spaced)
        await here.go(stuck)


async def test_many_namespaces_share_one_list(here, proxy, proxied, client):
    places = [Objects(client, f"{here.namespace}-{number}") for number in range(6)]
    pairs = []
    for place in places:
        await Objects(client, "").make(place.namespace, kind=Namespace)
        parent = await place.make("parent")
        pairs.append((parent, await place.make("child", reference(parent), kind=Secret)))
        await place.delete(parent, "Orphan")
    # With this list failing, each namespace is asked by itself.
    proxy.intercept(reads("/api/v1/secrets"), refuse(500), None)
    manager = Manager("kcm")
    manager.add(GarbageCollector(timeouts=Timeouts(listing=600)))
    async with manager.running(proxied):
        for parent, child in pairs:
            await here.go(parent)
            assert (await here.current(child)).owner_refs == ()


async def test_a_kind_is_dropped_with_its_crd_and_may_return_in_another_scope(
    here, proxy, collecting
):
    group = fresh_group()
    async with collecting():
        async with custom_kind(here.client, group) as kind:
            await here.go(await here.make("probe", dead_reference(), kind=kind))
            child = await here.make("child", reference(await here.make("w", kind=kind)))
            await here.collector_passes()
            # As if the CRD were gone before the owner could be asked for.
            proxy.intercept(reads("widgets/w"), refuse(404, "NotFound"), None)
        await here.go(child)

        async with custom_kind(here.client, group, plural="things", scope="Cluster") as kind:
            with pytest.raises(NotFound):
                await here.client.list(kind)  # This makes the test's client forget the old plural.
            owner = await Objects(here.client, "").make("w", kind=kind)
            child = await here.make("child", reference(owner))
            await eventually(lambda: any(map(reads("/things"), proxy.requests)))
            await here.collector_passes()
            await here.are_untouched(child)
            await here.delete(owner)
            await here.go(child)
