"""The official client's informer."""

import threading
from functools import partial
from typing import Any

from kubernetes import client, config, informer

from benchmarks.peers.ledger import Ledger
from benchmarks.peers.protocol import read_task


def main() -> None:
    task = read_task()
    config.load_kube_config(task.kubeconfig)
    pods = informer.SharedInformer(client.CoreV1Api().list_pod_for_all_namespaces)
    ledger = Ledger(task)

    def handle(event: str, pod: Any) -> None:
        meta = pod.metadata
        owner = next((ref.name for ref in meta.owner_references or () if ref.controller), None)
        ledger.note(
            event, pod, meta.namespace, meta.name, meta.resource_version, pod.status.phase, owner
        )

    for event in "ADDED", "MODIFIED", "DELETED":
        pods.add_event_handler(event, partial(handle, event))
    pods.start()
    threading.Event().wait()


if __name__ == "__main__":
    main()
