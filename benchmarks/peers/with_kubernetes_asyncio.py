"""A bare watch in kubernetes_asyncio, told to give dicts, which is much faster than its models."""

import uvloop
from kubernetes_asyncio import client, config, watch

from benchmarks.peers.ledger import Ledger
from benchmarks.peers.protocol import read_task


class DictWatch(watch.Watch):
    def get_return_type(self, func: object) -> str:
        return ""


async def main() -> None:
    task = read_task()
    await config.load_kube_config(task.kubeconfig)
    ledger = Ledger(task)
    async for event in DictWatch().stream(client.CoreV1Api().list_pod_for_all_namespaces):
        ledger.note_dict(event["type"], event["raw_object"])


if __name__ == "__main__":
    uvloop.run(main())
