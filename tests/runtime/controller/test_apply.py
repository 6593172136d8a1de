"""`ctx.apply` beside objects that exist already, and writes that follow each other."""

from datetime import UTC, datetime

import pytest

from objects import config_map, fresh_group, install_crd
from pyinformer import CustomResource, Manager, Model
from pyinformer.api import PartialObjectMetadata, Unstructured, set_condition, with_owner
from pyinformer.api.core.v1 import ConfigMap, Event
from pyinformer.api.meta.v1 import Condition
from pyinformer.client import Conflict, Forbidden
from pyinformer.runtime import AlreadyOwned
from pyinformer.testing import refuse
from waiting import eventually

CACHES = pytest.mark.parametrize(
    "cached",
    [[ConfigMap], [PartialObjectMetadata.of(ConfigMap)], []],
    ids=["cached", "metadata", "uncached"],
)


@pytest.fixture
def once(proxy, proxied, kind, create_widget, namespace):
    """Runs `work(widget, ctx)` as one reconcile, while the caches of ConfigMaps stand still."""

    async def once(work, reads=(ConfigMap,), meanwhile=None):
        manager, outcome = Manager("test", namespace=namespace), []

        @manager.controller(kind, reads=reads, when=lambda old, new: False)
        async def reconcile(widget, ctx):
            try:
                outcome.append(await work(widget, ctx))
            except Exception as error:
                outcome.append(error)

        widget = await create_widget()
        async with manager.running(proxied):
            await manager.wait_for_sync(30)
            proxy.pause_watches("configmaps")
            if meanwhile:
                await meanwhile()
            manager.enqueue("widget", widget.key)
            await eventually(lambda: outcome)
        return outcome[0]

    return once


def apply(**options):
    return lambda widget, ctx: ctx.apply(config_map("c", None, a="ours"), owner=widget, **options)


@CACHES
async def test_of_two_owners_one_gets_the_child_and_the_other_an_error(
    client, kind, create_widget, namespace, caplog, cached
):
    manager, owners = Manager("test", namespace=namespace), set()

    @manager.controller(kind, owns=cached)
    async def reconcile(widget, ctx):
        owners.add((await ctx.apply(config_map("c", None), owner=widget)).controller_ref.name)

    for name in "ab":
        await create_widget(name)
    async with manager.running(client):
        await eventually(lambda: owners and caplog.text.count("cannot take it") >= 3)
    (winner,), (loser,) = owners, {"a", "b"} - owners
    assert (await client.get(ConfigMap, "c", namespace=namespace)).controller_ref.name == winner
    refusal = f"ConfigMap {namespace}/c is controlled by Widget {winner}, so Widget {loser} cannot"
    assert refusal in caplog.text
    assert "Traceback" not in caplog.text


@CACHES
@pytest.mark.parametrize("is_seen", [True, False], ids=["seen", "unseen"])
async def test_a_persons_object_is_left_alone(client, namespace, once, cached, is_seen):
    made = []

    async def make():
        made.append(await client.create(config_map("c", namespace, a="theirs")))

    if is_seen:
        await make()
    error = await once(apply(), cached, None if is_seen else make)
    assert isinstance(error, AlreadyOwned)
    assert "has no controller, so Widget w does not adopt it" in str(error)
    assert [await client.get(ConfigMap, "c", namespace=namespace)] == made


async def test_an_adoption_is_logged_and_recorded(client, namespace, once, caplog):
    theirs = await client.create(config_map("c", namespace, a="theirs"))
    child = await once(apply(adopt=True))
    assert (child.uid, child.controller_ref.name, child.data) == (theirs.uid, "w", {"a": "ours"})
    (event,) = await client.list(Event, namespace=namespace)
    assert (event.type, event.reason, event.involved_object.name) == ("Warning", "Adopted", "w")
    assert f"ConfigMap {namespace}/c" in event.message
    assert event.message in caplog.text


@pytest.mark.parametrize("successor", ["none", "a person's"])
async def test_a_cache_that_still_shows_our_child_does_not_mislead(
    client, kind, namespace, once, successor
):
    async def work(widget, ctx):
        await apply()(widget, ctx)
        await client.delete(ConfigMap, "c", namespace=namespace)
        if successor != "none":
            await client.create(config_map("c", namespace, a="theirs"))
        return await ctx.apply(config_map("c", None, a="new"), owner=widget)

    outcome = await once(work)
    stored = await client.get(ConfigMap, "c", namespace=namespace)
    assert isinstance(outcome, ConfigMap if successor == "none" else AlreadyOwned)
    assert stored.data == {"a": "new" if successor == "none" else "theirs"}


@pytest.mark.parametrize("adopt", [False, True])
async def test_the_child_of_an_earlier_namesake_must_be_adopted(
    client, kind, namespace, once, adopt
):
    earlier = {"apiVersion": kind.resource_type.api_version, "kind": "Widget", "name": "w"}
    references = [{**earlier, "uid": "gone", "controller": True}]
    await client.create(
        config_map("c", namespace).merge({"metadata": {"ownerReferences": references}})
    )
    outcome = await once(apply(adopt=adopt))
    (reference,) = (await client.get(ConfigMap, "c", namespace=namespace)).owner_refs
    owner = await client.get(kind, "w", namespace=namespace)
    assert reference.uid == (owner.uid if adopt else "gone")
    assert adopt or "is an earlier owner's" in str(outcome)


@pytest.mark.parametrize("adopt", [False, True])
async def test_a_role_without_get_overwrites_nothing(client, proxy, namespace, once, adopt):
    theirs = await client.create(config_map("c", namespace, a="theirs"))
    proxy.intercept(lambda r: r.method == "GET" and "/configmaps/" in r.path, refuse(403), None)
    assert isinstance(await once(apply(adopt=adopt), reads=()), Forbidden)
    assert await client.get(ConfigMap, "c", namespace=namespace) == theirs


@CACHES
@pytest.mark.parametrize("is_seen", [True, False], ids=["seen", "unseen"])
@pytest.mark.parametrize("holder", ["another owner", "no one"])
async def test_create_if_absent_hands_out_no_one_elses_object(
    client, create_widget, namespace, once, cached, is_seen, holder
):
    theirs = config_map("c", namespace, password="theirs")
    if holder == "another owner":
        theirs = with_owner(theirs, await create_widget("a"))
    if is_seen:
        await client.create(theirs)

    def work(widget, ctx):
        return ctx.create_if_absent(config_map("c", None, password="ours"), owner=widget)

    error = await once(work, cached, None if is_seen else lambda: client.create(theirs))
    assert isinstance(error, AlreadyOwned)
    assert "theirs" not in str(error)


async def test_create_if_absent_adopts_without_changing_the_contents(client, namespace, once):
    await client.create(config_map("c", namespace, password="theirs"))
    child = await once(
        lambda w, ctx: ctx.create_if_absent(config_map("c", None, a="b"), owner=w, adopt=True)
    )
    assert (child.data, child.controller_ref.name) == ({"password": "theirs"}, "w")


async def test_a_reference_set_by_hand_is_checked_too(client, namespace, once):
    await client.create(config_map("c", namespace, a="theirs"))
    error = await once(lambda w, ctx: ctx.apply(with_owner(config_map("c", None), w)))
    assert isinstance(error, AlreadyOwned)


async def test_an_apply_lands_on_a_child_that_changes_before_each_try(
    client, proxy, namespace, once
):
    async def touch_first(proxy, request):
        note = {"metadata": {"annotations": {"at": str(request.at)}}}
        await client.patch(ConfigMap, "c", note, namespace=namespace)
        return await proxy.forward(request)

    async def work(widget, ctx):
        await apply()(widget, ctx)
        proxy.intercept(lambda request: request.method == "PATCH", touch_first, None)
        return await ctx.apply(config_map("c", None, a="new"), owner=widget)

    assert (await once(work)).data == {"a": "new"}


async def test_an_unstructured_child_is_not_applied_again(
    proxy, proxied, kind, create_widget, namespace
):
    manager, results = Manager("test", namespace=namespace), []
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {}}

    @manager.controller(kind, owns=[ConfigMap])
    async def reconcile(widget, ctx):
        ctx.requeue_after(0.01)
        results.append(await ctx.apply(Unstructured.from_dict(manifest), owner=widget))

    await create_widget()
    async with manager.running(proxied):
        await eventually(lambda: len(results) > 5)
    assert [r.method for r in proxy.requests if r.path.endswith("/c")] == ["PATCH"]
    assert {type(result) for result in results} == {Unstructured.of("v1", "ConfigMap")}


async def test_statuses_and_patches_build_on_each_other(client, kind, namespace, once):
    async def work(widget, ctx):
        await ctx.set_status(widget, {"seen": 1})
        for view in kind, PartialObjectMetadata.of(kind):
            labels = {"metadata": {"labels": {"by": view.__name__[:6]}}}
            await ctx.client.patch(view, "w", labels, namespace=namespace)
            await ctx.set_status(widget, {"seen": len(view.__name__)})
        return await ctx.set_status(widget, {"seen": 3})

    assert await once(work) == (stored := await client.get(kind, "w", namespace=namespace))
    assert (stored.status.seen, stored.metadata.labels) == (3, {"by": "Partia"})


async def test_someone_elses_status_is_not_overwritten_by_way_of_a_patch(
    client, kind, namespace, once
):
    async def work(widget, ctx):
        await client.replace(widget.replace(status={"seen": 7}), subresource="status")
        await ctx.client.patch(kind, "w", {"metadata": {"labels": {"a": "b"}}}, namespace=namespace)
        await ctx.set_status(widget, {"seen": 1})

    assert isinstance(await once(work), Conflict)


async def test_what_this_reconcile_has_deleted_is_created_again(client, namespace, once):
    old = await client.create(config_map("c", namespace))

    async def work(widget, ctx):
        await ctx.client.delete(ConfigMap, "c", namespace=namespace)
        return await ctx.create_if_absent(config_map("c", namespace))

    assert (await once(work)).uid not in ("", old.uid)


class Conditions(Model):
    conditions: tuple[Condition, ...] = ()


async def test_a_condition_from_set_condition_gets_its_generation(client, namespace):
    class Widget(CustomResource[None, Conditions], group=fresh_group(), version="v1"): ...

    await install_crd(client, Widget.resource_type.group)
    made = await client.create(Widget(metadata={"name": "w", "namespace": namespace}))
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    theirs = Condition(type="Other", status="True", reason="R", last_transition_time=long_ago)
    await client.replace(made.replace(status={"conditions": [theirs]}), subresource="status")
    manager, results = Manager("test"), []

    @manager.controller(Widget)
    async def reconcile(widget, ctx):
        ready = Condition(type="Ready", status="True", reason="Done")
        conditions = set_condition(widget.status.conditions, ready, ctx.now())
        results.append(await ctx.set_status(widget, Conditions(conditions=conditions)))

    def generations():
        return [each.observed_generation for each in results[-1].status.conditions]

    async with manager.running(client):
        await eventually(lambda: len(results) == 2)
        assert (generations(), results[0]) == ([0, 1], results[1])
        await client.patch(Widget, "w", {"spec": {"a": 1}}, namespace=namespace)
        await eventually(lambda: generations() == [0, 2])


async def test_a_status_without_its_subresource_is_stored_through_the_object(client, namespace):
    class Widget(CustomResource[None, Conditions], group=fresh_group(), version="v1"): ...

    crd = await install_crd(client, Widget.resource_type.group)

    async def set_subresources(value):
        patch = [{"op": "add", "path": "/spec/versions/0/subresources", "value": value}]
        await client.patch(type(crd), crd.name, patch, type="json")

        async def is_served():
            kinds = (await client.discover()).kinds
            (served,) = (k for k in kinds if k.resource_type.group == Widget.resource_type.group)
            return served.subresources == value.keys()

        await eventually(is_served)

    await set_subresources({})
    await client.create(Widget(metadata={"name": "w", "namespace": namespace}))
    manager, results = Manager("test"), []

    @manager.controller(Widget)
    async def reconcile(widget, ctx):
        reason = widget.metadata.labels.get("reason", "First")
        conditions = widget.status.conditions
        for each in ["Begun", "Ready"][len(conditions) > 0 :]:
            ready = Condition(type=each, status="True", reason=reason)
            conditions = set_condition(conditions, ready, ctx.now())
            result = await ctx.set_status(widget, Conditions(conditions=conditions))
        results.append((widget, result))

    async def settles_with(reason):
        def has_settled():
            seen, result = results[-1] if results else (None, None)
            return seen and seen == result and result.status.conditions[-1].reason == reason

        await eventually(has_settled)
        stored = await client.get(Widget, "w", namespace=namespace)
        assert stored == results[-1][1]
        assert stored.status.conditions[-1].observed_generation == stored.metadata.generation

    async with manager.running(client):
        await settles_with("First")
        await set_subresources({"status": {}})
        labels = {"metadata": {"labels": {"reason": "Second"}}}
        await client.patch(Widget, "w", labels, namespace=namespace)
        await settles_with("Second")
