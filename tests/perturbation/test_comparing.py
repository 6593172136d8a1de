"""What counts as a difference, on histories that are written by hand."""

import uuid

import pytest

from pyinformer.testing.perturbation.history import History
from pyinformer.testing.perturbation.journal import Change
from pyinformer.testing.perturbation.objects import Kind
from pyinformer.testing.perturbation.reference import Reference


def history(objects):
    """`objects(namespace, chance)` gives each object's name and members. None deletes one."""
    made = History(f"ns-{uuid.uuid4().hex[:5]}", kinds={Kind("", "Thing")})
    for name, members in objects(made.namespace, uuid.uuid4().hex[:5]):
        old = made.objects.get(name)
        metadata = {"name": name, "namespace": made.namespace, "uid": str(uuid.uuid4())}
        new = members and {"apiVersion": "v1", "kind": "Thing", **members}
        if new:
            new["metadata"] = metadata | new.get("metadata", {})
        made.note(Change(name, old, new, old and b"stored"))
    return made


def differences(calm, perturbed, ignore=()):
    reference = Reference([[history(calm)], [history(calm)]], ignore)
    return reference.differences(0, history(perturbed)).lines


def thing(**spec):
    return lambda namespace, chance: [("a", {"spec": spec})]


def chancy(namespace, chance):
    generated = {"metadata": {"generateName": "pod-"}, "spec": {"host": f"db.{namespace}.svc"}}
    spec = {"password": chance, "keys": {chance: 1}, "pod": f"pod-{chance}"}
    return [(f"pod-{chance}", generated), (f"job-{chance}x", {"spec": spec})]


@pytest.mark.parametrize(
    ("calm", "perturbed"),
    [
        (chancy, chancy),
        (thing(at="since 2026-01-01T00:00:00Z"), thing(at="since 2027-02-03T04:05:06.7+01:00")),
        (thing(ports=[1, 2]), thing(ports=[2, 1])),
        (thing(size=1, extra=[]), thing(size=1)),
        (thing(), lambda *_: [("a", {"spec": {}}), ("passing", {"spec": {}}), ("passing", None)]),
    ],
)
def test_these_are_the_same(calm, perturbed):
    assert differences(calm, perturbed) == []


def test_a_masked_field_must_still_be_there():
    def lacking(namespace, chance):
        objects = chancy(namespace, chance)
        del objects[1][1]["spec"]["password"]
        return objects

    (line,) = differences(chancy, lacking)
    assert line.startswith("Thing job-*: spec.password is absent, and calmly ")


def test_a_condition_is_known_by_its_type():
    def conditions(ready):
        return thing(conditions=[{"type": "Ready", "status": ready}, {"type": "B", "status": "x"}])

    assert differences(conditions("True"), conditions("False")) == [
        'Thing a: spec.conditions[type=Ready].status is "False", and calmly "True"'
    ]
    assert differences(conditions("True"), thing(conditions=[{"type": "B", "status": "x"}])) == [
        "Thing a: spec.conditions[type=Ready] is absent, and calmly there"
    ]


def test_an_object_that_was_replaced_by_its_like_is_a_loss():
    assert differences(
        thing(), lambda *_: [("a", {"spec": {}}), ("a", None), ("a", {"spec": {}})]
    ) == [
        "Thing a was deleted once, and calmly never",
        "Thing a was made twice, and calmly once",
    ]


def test_ignoring_a_field_leaves_its_namesakes():
    found = differences(thing(size=1, sizes=1), thing(size=2, sizes=2), ["Thing.spec.size"])
    assert found == ["Thing a: spec.sizes is 2, and calmly 1"]


def test_after_a_restore_only_what_it_brought_back_must_stay():
    reference = Reference([[history(thing())], [history(thing())]], ())
    for was_restored, losses in (False, 0), (True, 2):
        run = history(thing())
        first = run.objects["a"]
        run.restored = frozenset(run.seen if was_restored else ())
        run.note(Change("a", first, None, b"stored"))
        run.note(Change("a", None, {**first, "metadata": {**first["metadata"], "uid": "2"}}, None))
        assert len(reference.differences(0, run).lasting) == losses
