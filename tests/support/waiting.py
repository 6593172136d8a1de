"""Waiting for the real server, whose timing a test does not control."""

import asyncio
import inspect


async def _call(check):
    result = check()
    return await result if inspect.isawaitable(result) else result


async def eventually(check, timeout=30):
    """Call `check` until it returns something true, and return that.

    A failed assertion in it counts as "not yet", and is raised when the time is up.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        try:
            if result := await _call(check):
                return result
            assert clock() < deadline, f"still {result!r} after {timeout} s"
        except AssertionError:
            if clock() >= deadline:
                raise
        await asyncio.sleep(0.05)


async def consistently(check, seconds=1.0):
    """Assert that `check` stays true for a while."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while clock() < deadline:
        assert await _call(check)
        await asyncio.sleep(0.05)
