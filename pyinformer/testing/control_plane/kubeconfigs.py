"""Writing a kubeconfig for a local server."""

import json
from pathlib import Path


def write_kubeconfig(path: Path, cluster: dict[str, str], user: dict[str, str]) -> None:
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
    }
    path.write_text(json.dumps(document, indent=2))
