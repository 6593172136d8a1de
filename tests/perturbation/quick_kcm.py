"""kcm, with routes in a file and not on the host, and cleaners that do not wait long."""

import json
import os
import sys
from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path

from kcm.main import main
from kcm_controllers.cloud import Route, static
from kcm_controllers.identity import legacy_token_cleaner, pod_certificates


class RoutesInAFile:
    """Each run has a kubeconfig of its own, and so its own routes, which outlast a kill."""

    def __init__(self):
        self._file = Path(os.environ["KUBECONFIG"]).with_suffix(".routes")

    async def list(self):
        stored = json.loads(self._file.read_text()) if self._file.exists() else []
        return [Route(ip_network(destination), node) for destination, node in stored]

    async def create(self, route):
        self._store([*await self.list(), route])

    async def delete(self, route):
        self._store([each for each in await self.list() if each != route])

    def _store(self, routes):
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps([[str(each.destination), each.node] for each in routes]))
        draft.rename(self._file)


if __name__ == "__main__":
    provider = static.provider
    static.provider = lambda *given: replace(provider(*given), routes=RoutesInAFile())
    legacy_token_cleaner._DAY, legacy_token_cleaner._RETRY_SECONDS = timedelta(seconds=1), 1
    pod_certificates._LIFETIME = timedelta(seconds=2)
    sys.argv[0] = "kcm"
    sys.exit(main())
