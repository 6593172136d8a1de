"""Choosing where credentials come from: a kubeconfig, or the pod's service account."""

import os
from pathlib import Path

from pyinformer.client.auth import in_cluster
from pyinformer.client.auth.credentials import Source
from pyinformer.client.auth.kubeconfig import select_context
from pyinformer.client.auth.kubeconfig_schema import Cluster
from pyinformer.client.auth.kubeconfig_source import from_kubeconfig
from pyinformer.client.errors import ConfigError


def _default_kubeconfigs() -> list[Path]:
    named = os.environ.get("KUBECONFIG") or "~/.kube/config"
    # pathlib would raise in a pod whose user has no home directory, or may not enter it.
    names = map(os.path.expanduser, named.split(os.pathsep))
    found = [Path(name) for name in filter(os.path.exists, names)]
    if not found and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ConfigError(
            f"no cluster is configured: {named} does not exist, and this is not a pod; "
            "name a kubeconfig or set KUBECONFIG"
        )
    return found


def find_source(
    kubeconfig: str | os.PathLike[str] | None, context: str | None, server: str | None
) -> Source:
    """Tries the file named, else KUBECONFIG or ~/.kube/config, then the pod's service account.

    Call this in a thread. `server` replaces the address that the source gives.
    """
    paths = [Path(kubeconfig)] if kubeconfig else _default_kubeconfigs()
    if not paths:
        if context:
            raise ConfigError(f"there is no kubeconfig to take the context {context!r} from")
        return in_cluster.from_service_account(server)
    selected = select_context(paths, context)
    # A user who impersonates does not fall back, since the service account may have more rights.
    may_fall_back = selected.cluster == Cluster() and not selected.user.as_user
    if may_fall_back and in_cluster.has_service_account():
        return in_cluster.from_service_account(server, selected.context.namespace)
    return from_kubeconfig(selected, server)
