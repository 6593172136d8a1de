"""One replica of an operator. It answers each line of input with a `Report`.

Its arguments are a kubeconfig, the kind, the CPU seconds that a reconcile uses, and the seconds
after which a key is reconciled again, if at all.
"""

import asyncio
import json
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pyinformer import Client, Context, Manager
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.cli import run_command
from pyinformer.runtime import CacheFilter, Caches, Sharding

LABEL = "benchmark"
SHARDING = Sharding(16)


class Setting(
    ConfigMap, group="benchmarks.example.com", version="v1", plural="settings", namespaced=True
):
    """A custom kind with the fields of a ConfigMap."""


KINDS: dict[str, type[ConfigMap]] = {"ConfigMap": ConfigMap, "Setting": Setting}


@dataclass
class Report:
    reconciles: int = 0
    shards: int = 0
    stored: int = 0
    cpu: float = 0
    rss: int = 0
    namespaces: list[str] = field(default_factory=list)
    """Those of the stored objects."""
    began: list[tuple[float, str]] = field(default_factory=list)
    """The time and key of each periodic reconcile since the last report."""


async def main(kubeconfig: str, kind: type[ConfigMap], cost: float, every: float | None) -> None:
    manager = Manager("sharded", caches=[CacheFilter(kind, selector=LABEL)], gc_freeze=True)
    report = Report()
    caches: Caches | None = None

    @manager.controller(kind)
    async def reconcile(obj: ConfigMap, ctx: Context) -> None:
        nonlocal caches
        caches = ctx._services.stores  # These do not refuse to list a partly stored kind.
        report.reconciles += 1
        until = time.thread_time() + cost
        while time.thread_time() < until:
            pass
        if every is not None:
            report.began.append((time.monotonic(), obj.key))
            ctx.requeue_after(every)

    def answer(with_store: bool) -> None:
        report.cpu, report.shards = time.process_time(), len(manager.shards)
        if with_store and caches is not None:
            stored = caches[kind].list()
            report.stored, report.namespaces = len(stored), [*{each.namespace for each in stored}]
            status = Path("/proc/self/status").read_text()
            report.rss = int(status.partition("VmRSS:")[2].split()[0]) * 1024
        print(json.dumps(asdict(report)), flush=True)
        report.began.clear()

    asyncio.get_running_loop().add_reader(0, lambda: answer(sys.stdin.readline() == "store\n"))
    try:
        async with Client.connect(kubeconfig=kubeconfig) as client:
            await manager.run(client, sharding=SHARDING)
    finally:
        answer(with_store=False)


if __name__ == "__main__":
    kubeconfig, kind, cost, *every = sys.argv[1:]
    period = float(every[0]) if every else None
    sys.exit(run_command("replica", lambda: main(kubeconfig, KINDS[kind], float(cost), period)))
