import pytest

from kcm_controllers.common.placement import NodeMatcher, Tolerations
from pyinformer.api.core.v1 import Node, PodSpec, Taint, Toleration

TAINT = Taint(key="gpu", value="yes", effect="NoSchedule")
NODE = Node(metadata={"name": "n1", "labels": {"zone": "a", "cores": "8", "bare": ""}})


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        ({"operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "cpu", "operator": "Exists"}, False),
        ({"key": "gpu", "value": "yes"}, True),
        ({"key": "gpu", "operator": "Equal", "value": "no"}, False),
        ({"key": "gpu"}, False),
        ({"key": "gpu", "operator": "Novel", "value": "yes"}, False),
    ],
)
def test_tolerating(toleration, expected):
    toleration = Toleration.from_dict(toleration)
    found = Tolerations([Toleration(key="other"), toleration]).of(TAINT)
    assert found == (toleration if expected else None)


def test_the_first_toleration_that_matches_counts():
    both = [Toleration(operator="Exists"), Toleration(key="gpu", value="yes")]
    assert [Tolerations(each).of(TAINT) for each in (both, both[::-1])] == both


def label(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def name(operator, *values):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": values}]}


def any_of(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, True),
        ({"affinity": {"nodeAffinity": {}}}, True),
        ({"nodeName": "n1"}, True),
        ({"nodeName": "n2"}, False),
        ({"nodeSelector": {"zone": "a", "bare": ""}}, True),
        ({"nodeSelector": {"zone": "a", "absent": ""}}, False),
        (any_of(), False),
        (any_of({}), False),
        (any_of(label("zone", "In", "a", "b")), True),
        (any_of(label("zone", "NotIn", "a")), False),
        (any_of(label("absent", "NotIn", "a")), True),
        (any_of(label("bare", "Exists")), True),
        (any_of(label("bare", "DoesNotExist")), False),
        (any_of(label("cores", "Gt", "7")), True),
        (any_of(label("cores", "Lt", "8")), False),
        (any_of(label("zone", "Gt", "1")), False),
        (any_of(label("cores", "Gt", "many")), False),
        (any_of(label("cores", "Gt", "many"), label("zone", "Exists")), True),
        (any_of(name("In", "n1")), True),
        (any_of(name("NotIn", "n1")), False),
        (any_of(name("NotIn", "n2")), True),
        (any_of(name("In", "n1", "n2")), False),
        (any_of(name("In", "n2") | label("zone", "Exists")), False),
        (any_of(name("In", "n2"), label("zone", "Exists")), True),
        (any_of(label("zone", "Exists")) | {"nodeSelector": {"zone": "b"}}, False),
    ],
)
def test_matching(spec, expected):
    assert NodeMatcher(PodSpec.from_dict(spec)).matches(NODE) is expected
