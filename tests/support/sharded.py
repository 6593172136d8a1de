"""Replicas of a sharded operator, in the test's own process."""

import asyncio
from collections import Counter

from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap

# The term is so long that only a release can end it within a test.
TIMES = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.2}


def replica(kind, reconcile=None, **options):
    manager = Manager("test", **options)
    manager.keys, manager.daemons, manager.tasks = Counter(), set(), 0

    @manager.controller(kind, owns=[ConfigMap])
    async def widgets(widget, ctx):
        manager.keys[widget.key] += 1
        manager.ctx = ctx
        if reconcile:
            await reconcile(widget, ctx)

    @manager.daemon(kind)
    async def follow(widget, ctx):
        manager.daemons.add(widget.key)
        try:
            await asyncio.Event().wait()
        finally:
            manager.daemons.remove(widget.key)

    @manager.task()
    async def count(ctx):
        manager.tasks += 1

    return manager
