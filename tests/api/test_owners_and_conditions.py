from datetime import UTC, datetime

import pytest

from objects import config_map
from pyinformer.api import (
    PartialObjectMetadata,
    find_condition,
    remove_condition,
    set_condition,
    with_owner,
)
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Node
from pyinformer.api.meta.v1 import Condition, ObjectMeta

EARLY, LATE = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 2, tzinfo=UTC)


def owner(uid="u1"):
    return Deployment(metadata=ObjectMeta(name="web", namespace="ns", uid=uid))


async def test_siblings_share_their_owner_references(client, namespace):
    first, second = (owner(uid).merge({"metadata": {"namespace": namespace}}) for uid in "12")
    for name in "ab":
        child = with_owner(with_owner(config_map(name, None), first, controller=False), second)
        assert child.owner_refs == child.metadata.owner_references
        await client.create(child)
    await client.create(config_map("c", namespace))

    kind = PartialObjectMetadata.of(ConfigMap.resource_type)
    a, b, c = await client.list(kind, namespace=namespace)
    assert kind is PartialObjectMetadata.of(ConfigMap)
    assert [reference.uid for reference in a.owner_refs] == ["1", "2"]
    assert a.owner_refs is b.owner_refs
    assert a.controller_ref is a.owner_refs[1]
    assert c.owner_refs == ()


def test_an_owner_is_added_once_and_lends_its_namespace():
    child = with_owner(with_owner(config_map("c", None), owner()), owner())
    assert child.key == "ns/c"
    assert [reference.to_dict() for reference in child.metadata.owner_references] == [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": "web",
            "uid": "u1",
            "controller": True,
            "blockOwnerDeletion": True,
        }
    ]


def test_further_owners_leave_the_controller_alone():
    child = with_owner(config_map("c", "ns"), owner("u2"), controller=False)
    assert child.controller_ref is None
    assert with_owner(child, owner()).controller_ref.uid == "u1"


@pytest.mark.parametrize(
    ("child", "parent", "message"),
    [
        (config_map("c", "other"), owner(), "its own namespace"),
        (Node(), owner(), "its own namespace"),
        (config_map("c", "ns"), owner(""), "has no UID"),
        (with_owner(config_map("c", "ns"), owner("u2")), owner(), "already controlled"),
    ],
)
def test_impossible_ownership_is_refused(child, parent, message):
    with pytest.raises(ValueError, match=message):
        with_owner(child, parent)


def test_the_transition_time_moves_only_with_the_status():
    conditions = set_condition([], Condition(type="A", status="True"), EARLY)
    conditions = set_condition(conditions, Condition(type="B", status="True"), EARLY)
    conditions = set_condition(conditions, Condition(type="A", status="True", reason="New"), LATE)
    conditions = set_condition(conditions, Condition(type="B", status="False"), LATE)
    assert [(c.type, c.reason, c.last_transition_time) for c in conditions] == [
        ("A", "New", EARLY),
        ("B", "", LATE),
    ]
    assert find_condition(conditions, "B").status == "False"
    assert find_condition(remove_condition(conditions, "B"), "B") is None
