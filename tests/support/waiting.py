"""Waiting for the real server, whose timing a test does not control."""

import asyncio
from functools import partial

from pyinformer import testing
from pyinformer.testing.polling import _call

# An object that is missing fails these tests at once, unless the check itself allows for it.
eventually = partial(testing.eventually, ignoring=())


async def consistently(check, seconds=1.0):
    """Assert that `check` stays true for a while."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while clock() < deadline:
        assert await _call(check)
        await asyncio.sleep(0.05)
