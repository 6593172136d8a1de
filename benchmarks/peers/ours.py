"""pyinformer through its public API. It runs as its commands do, unless the task wants defaults."""

import asyncio
import sys
import time
from collections.abc import Callable
from typing import Any

import anyio

from benchmarks.peers.protocol import Outcome, Stopwatch, Task, checksum, read_task, report
from pyinformer import Client, CustomResource, Model, RateLimitingQueue, SharedInformerFactory
from pyinformer.api import Resource
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import Node, Pod
from pyinformer.cli import run_command


class DatabaseStatus(Model):
    phase: str = ""


class Database(CustomResource[Any, DatabaseStatus], group="example.com", version="v1"): ...


READERS: dict[str, tuple[type[Resource], Callable[[Any], bool]]] = {
    "pods": (Pod, lambda pod: pod.status.phase == "Running"),
    "nodes": (Node, lambda node: node.status.node_info.operating_system == "linux"),
    "leases": (Lease, lambda lease: bool(lease.spec.holder_identity)),
    "databases": (Database, lambda database: database.status.phase == "Ready"),
}


def scheduled_and_running(pod: Pod) -> bool:
    return (pod.spec.node_name != "") & (pod.status.phase == "Running")


def wholly_read_and_running(pod: Pod) -> bool:
    return bool(pod.to_dict()["status"]["phase"] == "Running")


async def time_stalls(outcome: Outcome) -> None:
    while True:
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        outcome.longest_stall = max(outcome.longest_stall, time.perf_counter() - before)


async def work(queue: RateLimitingQueue[str], task: Task, outcome: Outcome) -> None:
    for _ in range(task.events):
        key = await queue.get()
        outcome.worked_at.append(time.time())
        queue.done(key)


async def watch(task: Task, outcome: Outcome) -> None:
    kind, matches = READERS[task.plural]
    if task.read_spec:
        matches = scheduled_and_running
    elif task.read_all:
        matches = wholly_read_and_running
    queue, done = RateLimitingQueue[str](), asyncio.Event()
    calls = (task.listed + task.events) * task.handlers

    def handle(obj: Resource) -> None:
        outcome.matched += matches(obj)
        owner = obj.controller_ref
        queue.add(f"{obj.namespace}/{owner.name}" if owner else obj.key)
        outcome.seen += 1
        if outcome.seen == calls:
            done.set()

    def handle_for_worker(obj: Resource) -> None:
        outcome.matched += matches(obj)
        outcome.seen += 1
        if outcome.seen > task.listed:
            queue.add(obj.resource_version)  # Unique, so that the worker gets every event.

    handler = handle_for_worker if task.mode == "latency" else handle
    async with (
        Client.connect(kubeconfig=task.kubeconfig, qps=None) as client,
        SharedInformerFactory(
            client, streaming=task.streaming, gc_freeze=not task.defaults
        ) as informers,
        anyio.create_task_group() as background,
    ):
        if task.mode == "stall":
            background.start_soon(time_stalls, outcome)
        stopwatch, informer = Stopwatch(outcome), informers.informer(kind)
        for _ in range(task.handlers):
            informer.add_handler(
                on_add=handler, on_update=lambda old, new: handler(new), on_delete=handler
            )
        await informers.wait_for_sync()
        stopwatch.synced()
        await (work(queue, task, outcome) if task.mode == "latency" else done.wait())
        stopwatch.finished()
        await asyncio.sleep(0.05)  # The ticker has yet to notice the last stall.
        background.cancel_scope.cancel()
    stored = informer.store.list()
    outcome.stored, outcome.queued = len(stored), len(queue)
    outcome.checksum = checksum((obj.key, obj.resource_version) for obj in stored)
    # The store keeps an index by namespace of its own accord.
    for namespace in {obj.namespace for obj in stored}:
        outcome.indexed += len(informer.store.list(namespace=namespace))


async def exercise_queue(task: Task, outcome: Outcome) -> None:
    queue, keys = RateLimitingQueue[str](), [f"namespace/key-{n}" for n in range(1000)]
    stopwatch = Stopwatch(outcome)
    stopwatch.synced()
    while outcome.seen < task.events:
        for key in keys:
            queue.add(key)
        for _ in keys:
            queue.done(await queue.get())
        outcome.seen += len(keys)
    stopwatch.finished()
    outcome.queued = len(queue)


async def main() -> None:
    task, outcome = read_task(), Outcome()
    await (exercise_queue if task.mode == "queue" else watch)(task, outcome)
    report(outcome)


if __name__ == "__main__":
    if read_task().defaults:
        asyncio.run(main())
    else:
        sys.exit(run_command("peer", main))
