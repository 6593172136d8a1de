"""Workload objects for scenarios. All select `app: <name>` and run one container, `app`."""

from objects import pod
from pyinformer.api.apps.v1 import Deployment, ReplicaSet
from pyinformer.api.core.v1 import Pod, ReplicationController

HOLD = "example.com/hold"
"""A finalizer that nothing removes."""
NEVER_READY = "never-ready"
"""The pods of an image with this name run, and do not get ready."""


def template(name="web", image="app:1", **spec):
    containers = [{"name": "app", "image": image}]
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **spec}}


def workload(kind, replicas, name="web", image="app:1", **spec):
    """`spec` is in wire form, and is merged over the rest."""
    labels = {"app": name}
    selector = labels if kind is ReplicationController else {"matchLabels": labels}
    base = {"replicas": replicas, "selector": selector, "template": template(name, image)}
    return kind.from_dict({"metadata": {"name": name}, "spec": base}).merge({"spec": spec})


def replica_set(replicas, name="web", image="app:1", **spec):
    return workload(ReplicaSet, replicas, name, image, **spec)


def deployment(replicas, name="web", image="app:1", **spec):
    return workload(Deployment, replicas, name, image, **spec)


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def bare_pod(name, *containers, app="web", **spec):
    """A pod that the workloads called `app` select, in no namespace yet."""
    return pod(
        name, None, {"app": app}, **({"containers": containers} if containers else {}), **spec
    )


def with_metadata(obj, **metadata):
    return obj.merge({"metadata": metadata})


def image_of(obj):
    spec = obj.spec if isinstance(obj, Pod) else obj.spec.template.spec
    return spec.containers[0].image


def all_available(replicas):
    """The counts in the status of a healthy ReplicaSet or ReplicationController."""
    names = "replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"
    return dict.fromkeys(names, replicas)


def controlled_by(owner):
    """The `ownerReferences` of a child of `owner`, in wire form."""
    kind = owner.resource_type
    identity = {"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.name}
    return [{**identity, "uid": owner.uid, "controller": True, "blockOwnerDeletion": True}]
