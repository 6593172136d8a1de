"""kopf, with an event handler: its cheapest kind, which keeps no state in the objects."""

from typing import Any

import kopf
import uvloop

from benchmarks.peers.ledger import Ledger
from benchmarks.peers.protocol import read_task


async def main() -> None:
    task = read_task()
    ledger, settings = Ledger(task), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True

    async def log_in(**_: Any) -> Any:
        return kopf.ConnectionInfo(server=task.server)

    async def handle(event: Any, **_: Any) -> None:
        ledger.note_dict(event["type"], event["object"])

    kopf.on.login()(log_in)
    kopf.on.event("v1", "pods")(handle)
    await kopf.operator(clusterwide=True, standalone=True, settings=settings)


if __name__ == "__main__":
    uvloop.run(main())
