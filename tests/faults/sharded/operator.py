"""One replica of a sharded operator. It logs what it works on, and when.

On SIGUSR1 it freezes itself in the middle of its next reconcile, just before a write.
"""

import asyncio
import logging
import os
import signal
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from pyinformer import Client, CustomResource, Finalizer, Manager, Model
from pyinformer.api import with_owner
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.cli import configure_logging, run_command
from pyinformer.runtime import Sharding

SHARDS, LEASE_SECONDS = 8, 5


class FlockSpec(Model):
    size: int


class FlockStatus(Model):
    size: int = 0


class Flock(CustomResource[FlockSpec, FlockStatus], group="example.com", version="v1"): ...


def pid_file(journal, name):
    return Path(journal).with_name(f"{name}.pid")


def main(kubeconfig, name, journal):
    file = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    asked_to_freeze = []
    signal.signal(signal.SIGUSR1, lambda *_: asked_to_freeze.append(True))

    def note(what, subject):
        os.write(file, f"{time.monotonic()} {name} {what} {subject}\n".encode())

    @contextmanager
    def working_on(subject):
        note("began", subject)
        try:
            yield
        finally:
            note("ended", subject)

    @asynccontextmanager
    async def around(attempt):
        with working_on(f"reconcile:{attempt.key}"):
            yield

    async def clean_up(flock, ctx):
        await asyncio.sleep(0.05)
        note("cleaned", flock.uid)

    manager = Manager("flocks", around=around, shutdown_timeout=5)

    @manager.controller(Flock, owns=[ConfigMap], finalizer=Finalizer("example.com/f", clean_up))
    async def reconcile(flock, ctx):
        note("reconciled", flock.uid)
        for _ in range(flock.spec.size - len(ctx.caches.owned(ConfigMap, flock))):
            await asyncio.sleep(0.05)
            if asked_to_freeze:
                asked_to_freeze.clear()
                note("stopped", "all")
                os.kill(os.getpid(), signal.SIGSTOP)
            child = ConfigMap(metadata=ObjectMeta(generate_name=f"{flock.name}-"))
            await ctx.client.create(with_owner(child, flock))
        await ctx.set_status(flock, FlockStatus(size=flock.spec.size))

    @manager.daemon(Flock)
    async def shepherd(flock, ctx):
        with working_on(f"daemon:{flock.key}"):
            await asyncio.Event().wait()

    @manager.task()
    async def census(ctx):
        with working_on("task:"):
            await asyncio.Event().wait()

    async def run():
        sharding = Sharding(
            SHARDS, lease_duration=LEASE_SECONDS, renew_deadline=3.5, retry_period=0.5
        )
        async with Client.connect(kubeconfig=kubeconfig, user_agent=name, qps=None) as client:
            await manager.run(client, sharding=sharding)

    pid_file(journal, name).write_text(str(os.getpid()))
    configure_logging(logging.INFO)
    return run_command(name, run)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
