"""Revisions keep the names that the release gave them, when its classes lacked the newer fields."""

import pytest

from kcm_controllers.workloads.deployment.revisions import template_hash
from kcm_controllers.workloads.history.revisions import new_revision
from pyinformer.api.apps.v1 import DaemonSet, Deployment, StatefulSet

OF_1_34 = {
    "containers": [
        {
            "name": "web",
            "image": "web:1",
            "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
            "readinessProbe": {"httpGet": {"port": 80}},
        }
    ],
    "volumes": [{"name": "scratch", "emptyDir": {}}, {"name": "keys", "secret": {}}],
}
OF_1_37 = OF_1_34 | {
    "volumes": [{"name": "scratch", "emptyDir": {"mode": 448}}],
    "schedulingGroup": {"podGroupName": "gang"},
    "evictionResponders": [{"name": "example.com/drain", "priority": 0}],
}


def hashes(pod_spec):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}
    manifest = {"metadata": {"name": "web", "uid": "u"}, "spec": {"template": template}}
    sets = (new_revision(kind.from_dict(manifest), 1, 0).name for kind in (StatefulSet, DaemonSet))
    return template_hash(Deployment.from_dict(manifest)), *sets


@pytest.mark.parametrize(
    ("pod_spec", "released"),
    [
        (OF_1_34, ("d5df88d4c", "web-6b95f784f8", "web-6b95f784f8")),
        (OF_1_37, ("7f6f7cd75b", "web-d6864b8dd", "web-d6864b8dd")),
    ],
)
def test_newer_fields_in_the_classes_change_no_hash(pod_spec, released):
    assert hashes(pod_spec) == released
