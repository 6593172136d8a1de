import pytest

from kcm_controllers.policy.pod_resources import pod_limits, pod_requests
from kcm_controllers.policy.resourcequota import recount
from kcm_controllers.policy.resourcequota.evaluators import (
    charges,
    in_scope,
    kind_charged,
    traits_of,
)
from kcm_controllers.policy.resourcequota.recount import count, status_of
from policy_objects import NOW, ago, container, quota
from pyinformer.api import Quantity
from pyinformer.api.core.v1 import PersistentVolumeClaim
from workloads import bare_pod


def texts(amounts):
    return {name: str(amount) for name, amount in amounts.items()}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("limits.ephemeral-storage", ("", "pods")),
        ("requests.example.com/gpu", ("", "pods")),
        ("hugepages-1Gi", ("", "pods")),
        ("requests.storage", ("", "persistentvolumeclaims")),
        ("requests.storageclass.storage.k8s.io/requests.storage", ("", "persistentvolumeclaims")),
        ("services.nodeports", ("", "services")),
        ("a.b.deviceclass.resource.k8s.io/devices", ("resource.k8s.io", "resourceclaims")),
        ("count/secrets", ("", "secrets")),
        ("count/widgets.a.example.com", ("a.example.com", "widgets")),
        ("limits.example.com/gpu", None),
        ("limits.hugepages-1Gi", None),
        ("requests.kubernetes.io/other", None),
        ("example.com/gpu", None),
    ],
)
def test_the_kind_that_a_name_is_about(name, kind):
    assert kind_charged(name) == kind


SIDECAR, INIT = container("s", sidecar=True, cpu="1"), container("i", cpu="4")


@pytest.mark.parametrize(
    ("spec", "request_", "limit"),
    [
        ({}, "2", "3"),
        ({"initContainers": [SIDECAR]}, "3", "3"),
        ({"initContainers": [SIDECAR, INIT]}, "5", "3"),
        ({"initContainers": [INIT, SIDECAR]}, "4", "3"),
        ({"overhead": {"cpu": "10m", "memory": "1Mi"}}, "2010m", "3010m"),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "1"}}, "7", "4"),
    ],
)
def test_a_pod_as_a_whole(spec, request_, limit):
    pod = bare_pod("a", container(cpu="2", limits={"cpu": "3"}), **spec)
    assert str(pod_requests(pod)["cpu"]) == request_
    assert texts(pod_limits(pod)) == {"cpu": limit}


@pytest.mark.parametrize(
    ("change", "charged"),
    [
        ({}, True),
        ({"status": {"phase": "Failed"}}, False),
        ({"metadata": {"deletionTimestamp": ago(29), "deletionGracePeriodSeconds": 30}}, True),
        ({"metadata": {"deletionTimestamp": ago(31), "deletionGracePeriodSeconds": 30}}, False),
        ({"metadata": {"deletionTimestamp": ago(1), "deletionGracePeriodSeconds": 2**62}}, True),
    ],
)
def test_a_pod_that_is_over_is_only_counted(change, charged):
    rest = {"pods": "1"} if charged else {}
    assert texts(charges(bare_pod("a").merge(change), NOW)) == {"count/pods": "1", **rest}


@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        ([], "0"),
        (["100m"] * 10, "1"),
        (["512Mi", "512Mi"], "1Gi"),
        (["1Gi", "1G"], "2073741824"),
        (["1Ei", "1"], "1152921504606846977"),
    ],
)
async def test_sums_are_exact(amounts, total):
    pods = [bare_pod("a", container(memory=amount)) for amount in amounts]
    assert texts((await count(quota("q", {}), ["memory"], pods, NOW)).used) == {"memory": total}


async def test_a_pod_is_read_once_for_all_counts(monkeypatch):
    read, pods = [], [bare_pod(name, container(cpu="1")) for name in "abc"]
    monkeypatch.setattr(recount, "charges", lambda o, *a: read.append(o.name) or charges(o, *a))
    await count(quota("q", {}), ["cpu"], pods[:2], NOW)
    assert texts((await count(quota("r", {}), ["cpu"], pods, NOW)).used) == {"cpu": "3"}
    assert read == ["a", "b", "c"]


async def test_a_pod_with_an_unreadable_amount_still_counts_as_a_pod():
    pods = [bare_pod("a", container(cpu="1")), bare_pod("b", container(cpu="lots"))]
    found = await count(quota("q", {}), ["cpu", "pods"], pods, NOW)
    assert texts(found.used) == {"cpu": "1", "pods": "2"}


@pytest.mark.parametrize(
    ("asked", "allocated", "size"),
    [("1500m", "1", "2"), ("1Gi", "2Gi", "2Gi"), ("3Gi", "2Gi", "3Gi")],
)
def test_a_volume_claim(asked, allocated, size):
    claim = {
        "metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}},
        "spec": {"storageClassName": "new", "resources": {"requests": {"storage": asked}}},
        "status": {"allocatedResources": {"storage": allocated}},
    }
    found = texts(charges(PersistentVolumeClaim.from_dict(claim), NOW))
    assert found["requests.storage"] == size
    assert found["old.storageclass.storage.k8s.io/requests.storage"] == size


@pytest.mark.parametrize(
    ("scope", "operator", "values", "expected"),
    [
        ("VolumeAttributesClass", "In", ["old"], True),
        ("VolumeAttributesClass", "NotIn", ["old"], True),
        ("VolumeAttributesClass", "NotIn", ["old", "new"], False),
        ("VolumeAttributesClass", "DoesNotExist", [], False),
        ("NotTerminating", "Exists", [], False),
    ],
)
def test_a_claim_between_two_classes_is_in_both(scope, operator, values, expected):
    claim = {
        "spec": {"volumeAttributesClassName": "new"},
        "status": {"currentVolumeAttributesClassName": "old"},
    }
    term = {"scopeName": scope, "operator": operator, "values": values}
    limit = quota("q", {}, scopeSelector={"matchExpressions": [term]})
    assert in_scope(traits_of(PersistentVolumeClaim.from_dict(claim)), limit) is expected


def test_what_was_not_counted_is_left_as_it_is():
    hard = dict.fromkeys(["pods", "secrets", "services"], "9")
    before = {"used": {"pods": "1", "secrets": "2", "cpu": "3"}, "new": 1}
    status = status_of(quota("q", hard).merge({"status": before}), {"pods": Quantity(4)})
    assert status.to_dict() == {"hard": hard, "used": {"pods": "4", "secrets": "2"}, "new": 1}
