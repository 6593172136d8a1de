"""Deployments and ReplicaSets for tables of decisions."""

from datetime import UTC, datetime, timedelta

from kcm_controllers.workloads.deployment.rollout import Rollout
from pyinformer.api.apps.v1 import Deployment, ReplicaSet

NOW = datetime(2026, 1, 1, tzinfo=UTC)
PREFIX = "deployment.kubernetes.io/"


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def template(image, **labels):
    return {
        "metadata": {"labels": {"app": "web", **labels}},
        "spec": {"containers": [{"name": "app", "image": image}]},
    }


def deployment(replicas=10, surge=0, unavailable=0, *, recreate=False, status=None, **spec):
    limits = {"maxSurge": surge, "maxUnavailable": unavailable}
    rolling = {"type": "RollingUpdate", "rollingUpdate": limits}
    return Deployment(
        metadata={"name": "web", "namespace": "ns", "uid": "web-uid", "generation": 1},
        spec={
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template("new"),
            "strategy": {"type": "Recreate"} if recreate else rolling,
            "progressDeadlineSeconds": 600,
            **spec,
        },
        status=status,
    )


def replica_set(name, size=0, available=None, *, age=0, image=None, **annotations):
    """Annotations are named without their prefix, with `_` for `-`."""
    available = size if available is None else available
    notes = {PREFIX + key.replace("_", "-"): str(value) for key, value in annotations.items()}
    return ReplicaSet(
        metadata={"name": name, "uid": name, "creationTimestamp": ago(age), "annotations": notes},
        spec={"replicas": size, "template": template(image or name, **{"pod-template-hash": name})},
        status={"replicas": size, "readyReplicas": available, "availableReplicas": available},
    )


def rollout(owner, current, *old):
    return Rollout(owner, current, old)
