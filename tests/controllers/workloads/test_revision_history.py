from datetime import timedelta

import pytest

from kcm_controllers.workloads.daemonset.plan import Backoff
from kcm_controllers.workloads.history import data
from kcm_controllers.workloads.history.data import equal_after_defaults
from kcm_controllers.workloads.history.revisions import find, new_revision, patch_of
from pyinformer.api.apps.v1 import ControllerRevision, DaemonSet, StatefulSet
from pyinformer.api.core.v1 import PodTemplateSpec
from rollouts import NOW, ago

VECTOR = (
    b'{"spec":{"template":{"$patch":"replace","metadata":{"annotations":{"test":"value"},'
    b'"labels":{"app":"foo"}},"spec":{"containers":[{"image":"test","imagePullPolicy":"Always",'
    b'"name":"test","resources":{},"terminationMessagePath":"/dev/termination-log",'
    b'"terminationMessagePolicy":"File"}],"dnsPolicy":"ClusterFirst","restartPolicy":"Always",'
    b'"schedulerName":"default-scheduler","securityContext":{},'
    b'"terminationGracePeriodSeconds":30}}}}'
)
OLD_FORM = VECTOR.replace(b'"labels"', b'"creationTimestamp":null,"labels"')
OTHER = VECTOR.replace(b"value", b"other")


def revision(content):
    return ControllerRevision.from_json(b'{"data":%b}' % content)


def owner(kind=StatefulSet, name="test", template=None):
    template = template or data.template_in(revision(VECTOR))
    return kind(metadata={"name": name, "uid": "u", "generation": 1}, spec={"template": template})


def test_the_names_that_the_go_binary_gives():
    made = new_revision(owner(), 1, 0)
    assert (len(VECTOR), made.name) == (432, "test-776999688b")
    assert b'"data":%b' % VECTOR in made.to_json()
    assert b'"data":%b' % VECTOR in made.replace(revision=2).to_json()
    assert (len(OLD_FORM), data.hash_of(OLD_FORM, 0)) == (457, "c77f6d978")
    assert new_revision(owner(), 1, 1).name != made.name
    assert new_revision(owner(name="x" * 253), 1, 0).name == "x" * 223 + "-776999688b"


def test_text_is_written_as_go_writes_it():
    patch = {"b": "a && b <>", "a": "é日🙂\u2028\u2029", "Z": "\b\x01\x7f\n", "$": [{}, None]}
    expected = (
        '{"$":[{},null],"Z":"\\b\\u0001\x7f\\n","a":"é日🙂\\u2028\\u2029",'
        '"b":"a \\u0026\\u0026 b \\u003c\\u003e"}'
    )
    assert data.serialised(patch) == expected.encode()


@pytest.mark.parametrize(
    ("kind", "number", "written"),
    [
        (DaemonSet, 2**53 + 1, 2**53 + 1),
        (StatefulSet, 2**53 + 1, 2**53),
        (StatefulSet, 2**62, 4611686018427388000),
        (StatefulSet, 30, 30),
    ],
)
def test_only_a_stateful_set_s_numbers_pass_through_floats(kind, number, written):
    template = PodTemplateSpec.from_dict({"novel": number})
    assert b'"novel":%d}' % written in data.serialised(patch_of(owner(kind, template=template)))


@pytest.mark.parametrize(
    ("stored", "found"),
    [
        ([], None),
        ([OTHER], None),
        ([b"[]"], None),
        ([OTHER, VECTOR], 1),
        ([VECTOR, VECTOR, OTHER], 1),
        ([OTHER, OLD_FORM], 1),
        ([VECTOR, OLD_FORM], 0),
        ([OLD_FORM, OTHER], None),
    ],
)
def test_finding_the_template_s_revision(stored, found):
    ordered = list(map(revision, stored))
    assert find(owner(), ordered) is (None if found is None else ordered[found])


def container(**members):
    return {"containers": [members]}


def volume(**members):
    return {"volumes": [{"name": "v", **members}]}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"schedulerName": "default-scheduler", "securityContext": {}}, True),
        ({}, {"schedulerName": "mine"}, False),
        ({}, {"terminationGracePeriodSeconds": 0}, False),
        ({}, {"novel": {}}, False),
        (container(), container(securityContext={}), False),
        (container(image="h:5000/a"), container(image="h:5000/a", imagePullPolicy="Always"), True),
        (container(image="a:1"), container(image="a:1", imagePullPolicy="Always"), False),
        (container(image="a@x:1"), container(image="a@x:1", imagePullPolicy="IfNotPresent"), True),
        (container(ports=[{}]), container(ports=[{"protocol": "TCP"}]), True),
        (
            container(startupProbe={"grpc": {"service": None}}),
            container(startupProbe={"grpc": {"service": ""}, "periodSeconds": 10}),
            True,
        ),
        (volume(), volume(emptyDir={}), True),
        (volume(hostPath={"path": "/"}), volume(hostPath={"path": "/", "type": ""}), True),
        (volume(secret={}), volume(secret={"defaultMode": 0o400}), False),
        (
            volume(ephemeral={"volumeClaimTemplate": {"metadata": {"creationTimestamp": None}}}),
            volume(ephemeral={"volumeClaimTemplate": {"metadata": {}}}),
            True,
        ),
    ],
)
def test_meaning(old, new, expected):
    assert equal_after_defaults({"spec": old}, {"spec": new}) is expected


def test_the_wait_after_a_failure_doubles_and_is_forgotten():
    backoff, web = Backoff(max_delay=timedelta(seconds=5)), owner()
    waits = [backoff.held(web, NOW)]
    for _ in range(5):
        backoff.note(web, ["n1", "n1"], NOW)
        waits.append(backoff.held(web, NOW))
    assert waits == [{}, *({"n1": seconds} for seconds in (1, 2, 4, 5, 5))]
    assert backoff.held(web, ago(-5)) == {}
    assert backoff.held(web.merge({"metadata": {"generation": 2}}), NOW) == {}
    backoff.note(web, ["n1"], ago(-11))
    assert backoff.held(web, ago(-11)) == {"n1": 1}
