"""How long a leader lasts at the default times, on a virtual clock."""

import asyncio
import math
from types import SimpleNamespace

import pytest

from pyinformer.api.meta.v1 import Status
from pyinformer.client import NotFound, TransportError
from pyinformer.runtime import LeaderElection, LeadershipLost
from pyinformer.runtime.manager.election import LeaderElector

pytestmark = pytest.mark.looptime


class Delays:
    """Stands for the time that each write takes. It decides nothing about the Lease."""

    namespace = "default"

    def __init__(self, until):
        self.until = until
        self.last_sent = 0

    async def get(self, *args, **options):
        raise NotFound(Status(code=404))

    async def create(self, lease):
        clock = asyncio.get_running_loop().time
        sent = clock()
        await asyncio.sleep(min(self.until(sent), 1000) - sent)
        self.last_sent = sent
        return lease

    replace = create


async def lead(until, seconds=120):
    """Gives the error that ended the term, and the time from the last renewal's sending to then."""
    client, loop = Delays(until), asyncio.get_running_loop()
    elector = LeaderElector(client, LeaderElection(), "test", SimpleNamespace(problem=None))
    elector._clock = loop.time
    await elector.acquire()
    try:
        await asyncio.wait_for(elector.hold(), seconds)
    except TimeoutError:
        return None, 0
    except LeadershipLost as error:
        assert not elector.is_leading
        return error, loop.time() - client.last_sent


@pytest.mark.parametrize("start", [4.1, 5, 5.5, 6])
async def test_it_survives_a_pause_of_nine_seconds(start):
    error, _ = await lead(lambda now: start + 9 if start <= now < start + 9 else now)
    assert error is None


@pytest.mark.parametrize("seconds", [1, 4, 4.9])
async def test_it_survives_slow_writes(seconds):
    assert (await lead(lambda now: now + seconds))[0] is None


async def test_it_survives_refused_connections_for_as_long():
    def until(now):
        if 4.1 < now < 15.2:
            raise TransportError("refused")
        return now

    assert (await lead(until))[0] is None


@pytest.mark.parametrize("seconds", [0, 1, 4, 4.9])
async def test_it_stops_before_another_could_take_over_and_says_why(seconds):
    error, age = await lead(lambda now: now + seconds if now < 20 else math.inf)
    assert 12 <= age <= 14
    assert "did not answer in time" in str(error)
