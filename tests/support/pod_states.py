"""Pods for tables of decisions, described in words."""

from pyinformer.api.core.v1 import Pod
from rollouts import ago


def in_state(pod: Pod, words):
    """Running and long ready, but for: pending, unready, fresh, failed, rejected, succeeded and
    terminating."""
    phases = {
        "pending": "Pending",
        "failed": "Failed",
        "rejected": "Failed",
        "succeeded": "Succeeded",
    }
    phase = next((phases[word] for word in words if word in phases), "Running")
    ready = {
        "type": "Ready",
        "status": str(phase == "Running" and "unready" not in words),
        "lastTransitionTime": ago(1 if "fresh" in words else 1000),
    }
    containers = [] if "rejected" in words else [{"name": "app"}]
    metadata = {
        "uid": f"{pod.name}-uid",
        "creationTimestamp": ago(2000),
        "deletionTimestamp": ago(0) if "terminating" in words else None,
    }
    status = {"phase": phase, "conditions": [ready], "containerStatuses": containers}
    return pod.merge({"metadata": metadata, "status": status})
