"""The Deployment that runs a manager, and its disruption budget."""

import math
from typing import Any

from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.runtime.manager.spec import ManagerSpec
from pyinformer.runtime.manifests.installation import Installation
from pyinformer.runtime.serving import HEALTH_PORT, METRICS_PORT, WEBHOOK_PORT

METRICS_FLAG = f"--metrics-address=:{METRICS_PORT}"

_CERTIFICATES = "/etc/webhook"
_PRE_STOP_SECONDS = 10


def deployment(
    manager: ManagerSpec, where: Installation, target: str, image: str, replicas: int | None
) -> Deployment:
    """It meets the `restricted` Pod Security Standard."""
    election = ["--leader-elect"]
    if (sharding := where.sharding) is not None:
        election = [f"--shards={sharding.shards}", f"--shard-by={sharding.by}"]
    flags = [*election, "--log-format=json", f"--health-address=:{HEALTH_PORT}"]
    flags.append(METRICS_FLAG)
    ports = [
        {"name": "health", "containerPort": HEALTH_PORT},
        {"name": "metrics", "containerPort": METRICS_PORT},
    ]
    mounts: list[dict[str, Any]] = [{"name": "tmp", "mountPath": "/tmp"}]
    volumes: list[dict[str, Any]] = [{"name": "tmp", "emptyDir": {}}]
    flags += [f"--watch-namespace={namespace}" for namespace in manager.namespaces or ()]
    if manager.namespace_selector is not None:
        flags.append(f"--watch-namespace-selector={manager.namespace_selector}")
    if manager.serves_webhooks:
        flags += [f"--webhook-address=:{WEBHOOK_PORT}", f"--webhook-certificates={_CERTIFICATES}"]
        ports.append({"name": "webhook", "containerPort": WEBHOOK_PORT})
        mounts.append({"name": "certificate", "mountPath": _CERTIFICATES, "readOnly": True})
        volumes.append({"name": "certificate", "secret": {"secretName": where.webhook_name}})
    readiness: dict[str, Any] = {"httpGet": {"path": "/readyz", "port": "health"}}
    if manager.conversions:
        # /readyz waits for the caches, whose lists may wait for a ready copy to convert objects.
        readiness = {"tcpSocket": {"port": "webhook"}}
    container = {
        "name": "manager",
        "image": image,
        "command": ["pyinformer", "run", target, *flags],
        "ports": ports,
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "health"},
            "initialDelaySeconds": 15,
            "timeoutSeconds": 5,
        },
        "readinessProbe": {**readiness, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": mounts,
    }
    # Reconciles, webhooks and lifespans each get the shutdown timeout, one after the other.
    grace_period = math.ceil(min(3 * manager.shutdown_timeout, 3600)) + 5
    if manager.serves_webhooks:
        # The API server calls a deleted pod until kube-proxy has heard of the deletion.
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": _PRE_STOP_SECONDS}}}
        grace_period += _PRE_STOP_SECONDS
    pod = {
        "serviceAccountName": where.name,
        "automountServiceAccountToken": True,
        "terminationGracePeriodSeconds": grace_period,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": volumes,
    }
    if replicas is None:
        # While no copy serves a webhook, the API server refuses the requests that it covers.
        replicas = 2 if manager.serves_webhooks or sharding else 1
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": where.labels},
        "template": {"metadata": {"labels": where.labels}, "spec": pod},
    }
    return Deployment(metadata=where.metadata()).merge({"spec": spec})


def disruption_budget(where: Installation) -> PodDisruptionBudget:
    """It keeps all but one copy through a drain, and never blocks the drain of a single copy."""
    spec = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": where.labels},
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return PodDisruptionBudget(metadata=where.metadata()).merge({"spec": spec})
