"""Waiting for the real server, whose timing a test does not control."""

import asyncio
from functools import partial

from pyinformer import testing
from pyinformer.testing.polling import _call

# An object that is missing fails these tests at once, unless the check itself allows for it.
eventually = partial(testing.eventually, ignoring=())

barriers = []
"""For each running manager, an async function that waits until it has done the work that it has.
The function returns a count of all that work, which grows as long as the manager is busy."""
# A write that one controller makes can give work to a second, and that one's to a third.
_MOST_ROUNDS = 4


async def consistently(check, seconds=None):
    """Assert that `check` is true, and still is once every running manager has come to rest.

    A claim about a timer, which must get the time to fire, gives `seconds` in place of that.
    """
    assert await _call(check)
    async for _ in _until_rest() if seconds is None else _ticks(seconds):
        assert await _call(check)


async def _until_rest():
    assert barriers, "no manager is running, so there is nothing to wait for"
    before = None
    for _ in range(_MOST_ROUNDS):
        yield (counts := [await barrier() for barrier in list(barriers)])
        if counts == before:
            return
        before = counts


async def _ticks(seconds):
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while clock() < deadline:
        yield await asyncio.sleep(0.05)
