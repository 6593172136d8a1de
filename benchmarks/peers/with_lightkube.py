"""A bare watch in lightkube."""

import uvloop
from lightkube import AsyncClient, KubeConfig
from lightkube.resources.core_v1 import Pod

from benchmarks.peers.ledger import Ledger
from benchmarks.peers.protocol import read_task


async def main() -> None:
    task = read_task()
    client, ledger = AsyncClient(KubeConfig.from_file(task.kubeconfig)), Ledger(task)
    async for event, pod in client.watch(Pod, namespace="*"):
        meta = pod.metadata
        owner = next((ref.name for ref in meta.ownerReferences or () if ref.controller), None)
        ledger.note(
            event, pod, meta.namespace, meta.name, meta.resourceVersion, pod.status.phase, owner
        )


if __name__ == "__main__":
    uvloop.run(main())
