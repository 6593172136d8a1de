"""A traceback of a reconcile is short, whichever options are in use."""

import inspect
from contextlib import asynccontextmanager

from objects import config_map
from pyinformer import Finalizer, Manager
from pyinformer.api.core.v1 import ConfigMap
from waiting import eventually


def calls_from_the_queue():
    """How many calls lead from the worker that took the key to the caller of this."""
    frame, calls = inspect.currentframe().f_back, 0
    while frame.f_code.co_qualname != "WorkerLoop._work":
        frame, calls = frame.f_back, calls + 1
    return calls


async def test_a_program_s_function_is_at_most_four_calls_from_the_queue(client, namespace, mode):
    @asynccontextmanager
    async def around(attempt):
        yield

    async def clean_up(obj, ctx):
        calls["clean-up"] = calls_from_the_queue()

    manager, calls = Manager("test", namespace=namespace, around=around), {}

    @manager.controller(ConfigMap, timeout=60, finalizer=Finalizer("example.com/f", clean_up))
    async def reconcile(obj, ctx):
        calls["reconcile"] = calls_from_the_queue()

    await client.create(config_map("a", namespace))
    async with manager.running(client):
        await eventually(lambda: calls)
        await client.delete(ConfigMap, "a", namespace=namespace)
        await eventually(lambda: len(calls) == 2)
    assert max(calls.values()) <= 4
