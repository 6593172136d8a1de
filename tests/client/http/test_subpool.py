"""Waiting for a connection, on virtual time."""

import asyncio
import itertools
import math
from contextlib import asynccontextmanager

import pytest

from pyinformer._async.race import cancel_and_wait
from pyinformer.client.http.dialing import NotConnected, NotConnectedInTime, TurnedAway
from pyinformer.client.http.subpool import Subpool

pytestmark = pytest.mark.looptime

HANGS = math.inf


class Dialled:
    is_open, is_direct = True, False

    def __init__(self, release):
        self.finish = lambda: release(self)

    def abort(self):
        self.is_open = False


class ScriptedDialer:
    """Each dial takes the next outcome in a ring: the seconds that it needs, or an error."""

    authority = "api:443"

    def __init__(self, outcomes):
        self._outcomes = itertools.cycle(outcomes)
        self.begun = self.under_way = self.most_under_way = 0

    async def dial(self, tls, release, first_address):
        self.begun += 1
        self.under_way += 1
        self.most_under_way = max(self.most_under_way, self.under_way)
        try:
            if isinstance(outcome := next(self._outcomes), Exception):
                raise outcome
            await asyncio.sleep(min(outcome, 1e6))
            return Dialled(release)
        finally:
            self.under_way -= 1


@asynccontextmanager
async def dialling(*outcomes):
    dialer = ScriptedDialer(outcomes)
    subpool = Subpool(dialer, None, "", 45)
    try:
        yield subpool, dialer
    finally:
        await cancel_and_wait(subpool.close())


def now():
    return asyncio.get_running_loop().time()


async def seconds_to_serve(subpool, requests=1):
    began = now()
    connections = await asyncio.gather(*(subpool.wait(began + 65) for _ in range(requests)))
    assert len(set(connections)) == requests
    return now() - began


async def test_a_healthy_server_gets_one_dial_for_each_request_and_ten_at_a_time():
    async with dialling(0.1) as (subpool, dialer):
        assert await seconds_to_serve(subpool, 30) == pytest.approx(0.3)
        assert (dialer.begun, dialer.most_under_way) == (30, 10)


async def test_a_hanging_dial_is_raced_and_then_dropped():
    async with dialling(HANGS, 0.01) as (subpool, dialer):
        assert await seconds_to_serve(subpool) == pytest.approx(0.51)
        await asyncio.sleep(0.01)
        assert dialer.under_way == 0


async def test_a_lease_s_five_seconds_are_enough_for_six_dials():
    async with dialling(*[HANGS] * 5, 0.01) as (subpool, _):
        assert await seconds_to_serve(subpool) < 4


async def test_hanging_dials_do_not_use_up_the_places():
    async with dialling(HANGS, 0.01) as (subpool, _):
        assert await seconds_to_serve(subpool, 100) < 5


@pytest.mark.parametrize("seconds", [0.9, 3, 25])
async def test_a_slow_link_gets_its_connection_without_delay(seconds):
    async with dialling(seconds) as (subpool, _):
        assert await seconds_to_serve(subpool) == pytest.approx(seconds)


async def test_dials_are_not_raced_for_taking_as_long_as_the_last():
    async with dialling(0.9) as (subpool, dialer):
        await seconds_to_serve(subpool)
        before = dialer.begun
        await seconds_to_serve(subpool, 5)
        assert dialer.begun - before == 5


async def test_a_server_that_answers_nobody_is_not_flooded():
    async with dialling(HANGS) as (subpool, dialer):
        waits = (subpool.wait(now() + 65) for _ in range(400))
        errors = await asyncio.gather(*waits, return_exceptions=True)
        assert {type(error) for error in errors} == {NotConnectedInTime}
        assert dialer.most_under_way <= 100
        await asyncio.sleep(31)
        assert subpool.is_empty


async def test_a_waiting_request_takes_a_connection_that_becomes_free():
    async with dialling(0.01, *[HANGS] * 99) as (subpool, _):
        only = await subpool.wait(math.inf)
        waiting = asyncio.create_task(subpool.wait(math.inf))
        await asyncio.sleep(0.1)
        only.finish()
        assert await waiting is only


@pytest.mark.parametrize("is_served_first", [False, True])
async def test_a_cancelled_request_passes_its_connection_on(is_served_first):
    async with dialling(0.01, *[HANGS] * 99) as (subpool, _):
        only = await subpool.wait(math.inf)
        first, second = (asyncio.create_task(subpool.wait(math.inf)) for _ in range(2))
        await asyncio.sleep(0.1)
        for step in [first.cancel, only.finish][:: -1 if is_served_first else 1]:
            step()
        assert await second is only
        assert first.cancelled()


async def test_a_connection_that_ends_as_it_is_handed_over_is_not_used():
    async with dialling(0.01, 0.2) as (subpool, _):
        ended = await subpool.wait(math.inf)
        waiting = asyncio.create_task(subpool.wait(math.inf))
        await asyncio.sleep(0.1)
        ended.finish()
        ended.abort()
        assert (await waiting).is_open


async def test_refusals_fail_no_request_while_other_dials_succeed():
    async with dialling(*[TurnedAway("refused")] * 2, 0.01) as (subpool, _):
        assert await seconds_to_serve(subpool, 100) < 2


@pytest.mark.parametrize(("error", "dials"), [(TurnedAway, 5), (NotConnected, 1)])
async def test_a_lasting_failure_is_raised_at_once_and_not_remembered(error, dials):
    async with dialling(*[error("the cause")] * dials, 0.01) as (subpool, dialer):
        began = now()
        with pytest.raises(error, match="the cause"):
            await subpool.wait(math.inf)
        assert (dialer.begun, now()) == (dials, began)
        assert await seconds_to_serve(subpool) == pytest.approx(0.01)


async def test_closing_fails_the_waiting_requests():
    async with dialling(HANGS) as (subpool, dialer):
        waiting = asyncio.create_task(subpool.wait(math.inf))
        await asyncio.sleep(2)
    with pytest.raises(NotConnected, match="closed"):
        await waiting
    assert dialer.under_way == 0
