"""A controller on the bare primitives: it copies each node's zone label to the node's pods."""

import logging

import anyio

from pyinformer import Client, RateLimitingQueue, SharedInformerFactory
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.cli import run_command
from pyinformer.client import KubernetesError

ZONE = "topology.kubernetes.io/zone"


async def label_pods(client: Client) -> None:
    async with SharedInformerFactory(client) as informers:
        queue = RateLimitingQueue[str]()
        pods, nodes = informers.informer(Pod), informers.informer(Node)
        pods.add_index("node", lambda pod: [pod.spec.node_name])

        def node_changed(old: Node | None, new: Node) -> None:
            if old is None or old.metadata.labels.get(ZONE) != new.metadata.labels.get(ZONE):
                for pod in pods.store.by_index("node", new.name):
                    queue.add(pod.key)

        async def sync(key: str) -> None:
            if (pod := pods.store.get(key)) and (node := nodes.store.get(pod.spec.node_name)):
                zone = node.metadata.labels.get(ZONE)
                if zone != pod.metadata.labels.get(ZONE):
                    patch = {"metadata": {"uid": pod.uid, "labels": {ZONE: zone}}}
                    await client.patch(Pod, pod.name, patch, namespace=pod.namespace)

        async def work() -> None:
            while True:
                key = await queue.get()
                try:
                    await sync(key)
                    queue.forget(key)
                except KubernetesError as error:
                    logging.getLogger(__name__).warning("%s: %s", key, error)
                    queue.add_rate_limited(key)
                finally:
                    queue.done(key)

        pods.add_handler(
            on_add=lambda pod: queue.add(pod.key), on_update=lambda _, new: queue.add(new.key)
        )
        nodes.add_handler(on_add=lambda node: node_changed(None, node), on_update=node_changed)
        await informers.wait_for_sync()
        async with anyio.create_task_group() as workers:
            for _ in range(4):
                workers.start_soon(work)


async def main() -> None:
    async with Client.connect() as client:
        await label_pods(client)


if __name__ == "__main__":
    raise SystemExit(run_command("zone-labeller", main))
