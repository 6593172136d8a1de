"""Async work in fixtures that outlive a test's event loop."""

import asyncio


def run_on_own_loop(coroutine):
    """Unlike `asyncio.run`, this leaves alone the current loop, which may be pytest-asyncio's."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)
