"""The API server and the service account that Kubernetes gives to a pod."""

import os
from pathlib import Path

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client.auth import credentials
from pyinformer.client.auth.credentials import Identity, Source, as_config_error
from pyinformer.client.auth.secret_files import read_token
from pyinformer.client.endpoint import Endpoint

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _service_address() -> tuple[str, str]:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
    return f"[{host}]" if ":" in host else host, port


def has_service_account() -> bool:
    return all(_service_address()) and (SERVICE_ACCOUNT_DIRECTORY / "token").is_file()


def from_service_account(server: str | None, namespace: str = "") -> Source:
    """Call this in a thread. `server` and `namespace` replace the pod's own."""
    directory = SERVICE_ACCOUNT_DIRECTORY
    description = f"the pod's service account from {directory}"
    with as_config_error(description):
        host, port = _service_address()
        if not (host and port):
            raise ValueError("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
        if not (directory / "token").exists():
            raise ValueError("the token file does not exist")
        if not namespace and (directory / "namespace").exists():
            namespace = (directory / "namespace").read_text().strip()
    endpoint = Endpoint(
        server or f"https://{host}:{port}",
        str(directory / "ca.crt"),
        namespace=namespace or "default",
    )

    def read_identity() -> Identity:
        with as_config_error(description):
            header = f"Bearer {read_token(directory / 'token')}"
            return Identity(endpoint.tls(), header, refresh_in=credentials.REREAD_SECONDS)

    return Source(endpoint, lambda: in_own_thread(read_identity))
