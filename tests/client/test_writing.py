import asyncio

import pytest

from objects import config_map, pod
from pyinformer.api.core.v1 import ConfigMap, Container, Pod
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import (
    AlreadyExists,
    Conflict,
    Invalid,
    NotFound,
    retry_on_conflict,
)


async def test_create(client, namespace):
    metadata = ObjectMeta(generate_name="web-", namespace=namespace)
    created = await client.create(ConfigMap(metadata=metadata))
    assert created.name.startswith("web-")
    assert created.uid
    with pytest.raises(AlreadyExists) as raised:
        await client.create(config_map(created.name, namespace))
    assert not isinstance(raised.value, Conflict)


async def test_replace_needs_the_current_version(client, namespace):
    first = await client.create(config_map("a", namespace, n="1"))
    assert (await client.replace(first.replace(data={"n": "2"}))).data == {"n": "2"}
    with pytest.raises(Conflict):
        await client.replace(first.replace(data={"n": "3"}))


async def test_replace_keeps_the_managed_fields_that_were_not_read(client, namespace):
    applied = await client.apply(config_map("a", namespace, x="1"), field_manager="first")
    await client.replace(applied.merge({"data": {"y": "2"}}))
    found = await client.get(ConfigMap, "a", namespace=namespace, managed_fields=True)
    assert {entry.manager for entry in found.metadata.managed_fields} == {"first", "pyinformer"}


async def test_merge_patch(client, namespace):
    await client.create(config_map("a", namespace, keep="1", drop="2"))
    patch = {"data": {"drop": None, "add": "3"}}
    patched = await client.patch(ConfigMap, "a", patch, namespace=namespace)
    assert patched.data == {"keep": "1", "add": "3"}


async def test_strategic_patch_merges_lists_and_takes_typed_values(client, namespace):
    containers = [Container(name="app", image="app:1"), Container(name="side", image="side:1")]
    await client.create(pod("a", namespace).merge({"spec": {"containers": containers}}))
    patch = {"spec": {"containers": [Container(name="side", image="side:2")]}}
    patched = await client.patch(Pod, "a", patch, namespace=namespace, type="strategic")
    assert [container.image for container in patched.spec.containers] == ["app:1", "side:2"]


async def test_json_patch(client, namespace):
    await client.create(config_map("a", namespace, n="1"))
    patch = [
        {"op": "test", "path": "/data/n", "value": "1"},
        {"op": "replace", "path": "/data/n", "value": "2"},
    ]
    patched = await client.patch(ConfigMap, "a", patch, namespace=namespace, type="json")
    assert patched.data == {"n": "2"}
    with pytest.raises(Invalid):
        await client.patch(ConfigMap, "a", patch, namespace=namespace, type="json")


@pytest.mark.parametrize(("patch", "kind"), [([], "merge"), ({}, "json"), ("{}", "json")])
async def test_a_patch_of_the_wrong_shape_is_refused(client, patch, kind):
    with pytest.raises(TypeError, match="a patch is a dict"):
        await client.patch(ConfigMap, "a", patch, type=kind)


async def test_apply(client, namespace):
    await client.apply(config_map("a", namespace, x="1", gone="1"), field_manager="one")
    await client.apply(config_map("a", namespace, y="1"), field_manager="two")
    applied = await client.apply(config_map("a", namespace, x="1"), field_manager="one")
    assert applied.data == {"x": "1", "y": "1"}

    contested = config_map("a", namespace, x="2", y="1")
    with pytest.raises(Conflict) as raised:
        await client.apply(contested, field_manager="two")
    assert raised.value.has_cause("FieldManagerConflict")
    assert (await client.apply(contested, field_manager="two", force=True)).data["x"] == "2"


async def test_delete_with_preconditions(client, namespace):
    obj = await client.create(config_map("a", namespace))
    for wrong in {"uid": "another"}, {"resource_version": "1"}:
        with pytest.raises(Conflict):
            await client.delete(ConfigMap, "a", namespace=namespace, **wrong)
    right = {"uid": obj.uid, "resource_version": obj.resource_version}
    await client.delete(ConfigMap, "a", namespace=namespace, **right)
    with pytest.raises(NotFound):
        await client.delete(ConfigMap, "a", namespace=namespace)


@pytest.mark.parametrize(
    ("propagation", "finalizer"), [("Foreground", "foregroundDeletion"), ("Orphan", "orphan")]
)
async def test_delete_with_propagation(client, namespace, propagation, finalizer):
    await client.create(config_map("a", namespace))
    await client.delete(ConfigMap, "a", namespace=namespace, propagation=propagation)
    found = await client.get(ConfigMap, "a", namespace=namespace)
    assert found.metadata.finalizers == (finalizer,)


async def test_delete_with_a_grace_period(client, namespace):
    await client.create(pod("a", namespace, node_name="node"))
    await client.delete(Pod, "a", namespace=namespace, grace_period_seconds=7)
    found = await client.get(Pod, "a", namespace=namespace)
    assert found.metadata.deletion_grace_period_seconds == 7
    await client.delete(Pod, "a", namespace=namespace, grace_period_seconds=0)
    assert await client.list(Pod, namespace=namespace) == []


async def test_delete_collection(client, namespace):
    async def left():
        return [obj.name for obj in await client.list(ConfigMap, namespace=namespace)]

    for name, tier in zip("abcd", ["web", "web", "db", "db"], strict=True):
        await client.create(config_map(name, namespace, {namespace: tier}))
    await client.delete_collection(ConfigMap, selector={namespace: "web"})
    assert await left() == list("abcd"), "without a namespace it means the client's own"
    await client.delete_collection(ConfigMap, namespace=namespace, selector={namespace: "web"})
    assert await left() == ["c", "d"]
    await client.delete_collection(ConfigMap, namespace=namespace, field_selector="metadata.name=c")
    assert await left() == ["d"]


async def test_a_dry_run_answers_and_changes_nothing(client, namespace):
    obj, writes = await client.create(config_map("a", namespace, n="1")), []
    client, where = (
        client.with_hooks(observer=writes.append),
        {"namespace": namespace, "dry_run": True},
    )
    replies = [
        await client.create(config_map("b", namespace, n="2"), dry_run=True),
        await client.replace(obj.replace(data={"n": "2"}), dry_run=True),
        await client.patch(ConfigMap, "a", {"data": {"n": "2"}}, **where),
        await client.apply(config_map("c", namespace, n="2"), field_manager="m", dry_run=True),
    ]
    await client.delete(ConfigMap, "a", **where)
    await client.delete_collection(ConfigMap, **where)
    assert [reply.data for reply in replies] == [{"n": "2"}] * 4
    assert await client.list(ConfigMap, namespace=namespace) == [obj]
    assert writes == []


async def test_writes_are_reported_to_an_observer(client, namespace):
    writes = []
    observed = client.with_hooks(observer=writes.append)
    obj = await observed.create(config_map("a", namespace))
    await observed.delete(ConfigMap, "a", namespace=namespace)
    with pytest.raises(NotFound) as raised:
        await observed.delete(ConfigMap, "a", namespace=namespace)
    assert [(write.verb, write.uid, write.reply, write.error) for write in writes] == [
        ("create", "", obj, None),
        ("delete", obj.uid, None, None),
        ("delete", "", None, raised.value),
    ]


async def test_retry_on_conflict_loses_no_update(client, namespace):
    async def increment():
        obj = await client.get(ConfigMap, "a", namespace=namespace)
        return await client.replace(obj.replace(data={"n": str(int(obj.data["n"]) + 1)}))

    await client.create(config_map("a", namespace, n="0"))
    results = await asyncio.gather(*(retry_on_conflict(increment) for _ in range(6)))
    assert sorted(obj.data["n"] for obj in results) == list("123456")


async def test_apply_keeps_characters_that_yaml_treats_specially(client, namespace):
    data = {"breaks": "a\x85b \u2028 c\u2029", "others": "\x7f\x80\x9f\ufeff\ufffe\uffff\\\x85🙂"}
    applied = await client.apply(config_map("a", namespace, **data), field_manager="one")
    assert applied.data == data
