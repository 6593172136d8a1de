"""The comparison overlooks chance, and nothing else."""

from pathlib import Path

import pytest

from tests.comparison.area import all_areas
from tests.comparison.normalising import Normaliser, differences
from workloads import template

AREAS = list(all_areas().values())


def namespace(side, image="app:1", pods=1, owner="set", **more):
    """A ReplicaSet and its pods, in which all that is left to chance depends on `side`."""
    suffix = str(side) * 9
    labels = {"pod-template-hash": suffix}
    common = {"resourceVersion": str(side), "creationTimestamp": f"202{side}-01-01T00:00:00Z"}
    metadata = {**common, "name": f"web-{suffix}", "uid": f"set-{side}", "generation": side}
    spec = {"template": template(image=image)}
    objects = [{"kind": "ReplicaSet", "metadata": metadata | {"labels": labels}, "spec": spec}]
    for number in range(pods):
        metadata = {
            **common,
            "generateName": f"web-{suffix}-",
            "name": f"web-{suffix}-abc{side}{number}",
            "uid": f"pod-{side}-{number}",
            "ownerReferences": [{"uid": f"{owner}-{side}"}],
        }
        objects.append({"kind": "Pod", "metadata": metadata | more})
    return [{**obj, "status": {}} for obj in objects]


def compare(go, kcm):
    return "\n".join(differences(Normaliser(AREAS)(go), Normaliser(AREAS)(kcm)))


def test_chance_is_no_difference():
    assert compare(namespace(1, pods=2), namespace(2, pods=2)[::-1]) == ""


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"pods": 2}, "-<random>: 1 with the Go binary, 2 with kcm"),
        ({"image": "app:2"}, "1 with the Go binary, 0 with kcm"),
        ({"owner": "other"}, '+ .metadata.ownerReferences[0].uid: "other-2"'),
        ({"generation": 2}, "+ .metadata.generation: 2"),
        ({"deletionTimestamp": "2030-01-01T00:00:00Z"}, '+ .metadata.deletionTimestamp: "<time>"'),
    ],
)
def test_anything_else_is(change, shown):
    assert shown in compare(namespace(1), namespace(2, **change))


def test_a_replaced_pod_is_a_difference():
    go, kcm = Normaliser(AREAS), Normaliser(AREAS)
    for side, normaliser in enumerate([go, kcm], 1):
        normaliser(namespace(side))
        normaliser.begin_step()
    found = differences(go(namespace(1)), kcm(namespace(2, uid="another")))
    assert '+ .metadata.uid: "<new uid of Pod' in "\n".join(found)


def test_each_tolerance_is_documented():
    page = (Path(__file__).parents[2] / "docs/kcm/parity.md").read_text()
    assert [t.name for area in AREAS for t in area.tolerances if f"| {t.name} |" not in page] == []
