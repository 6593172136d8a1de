"""The timing of refreshes, in virtual time."""

import asyncio
import math
import ssl

import pytest

from pyinformer.client import ConfigError
from pyinformer.client.auth.credentials import Credentials, Identity

pytestmark = pytest.mark.looptime

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Source:
    """Takes a second to give the tokens "1", "2" and so on."""

    def __init__(self, **times):
        self.times, self.calls, self.broken = times, 0, False

    async def __call__(self):
        self.calls += 1
        await asyncio.sleep(1)
        if self.broken:
            raise ConfigError("broken")
        return Identity(TLS, str(self.calls), **self.times)


async def tokens(credentials, count=1):
    identities = await asyncio.gather(*(credentials.current() for _ in range(count)))
    return [identity.authorization for identity in identities]


@pytest.mark.parametrize("times", [{"lifetime": 100}, {"refresh_in": 80}])
async def test_a_refresh_comes_ahead_of_time_and_holds_up_one_request(times):
    credentials = Credentials(Source(**times))
    assert await tokens(credentials, 3) == ["1"] * 3
    await asyncio.sleep(78)
    assert await tokens(credentials) == ["1"]
    await asyncio.sleep(2)
    assert await tokens(credentials, 3) == ["2", "1", "1"]
    assert await tokens(credentials) == ["2"]


async def test_after_expiry_all_wait_for_one_refresh():
    credentials = Credentials(Source(lifetime=100))
    await tokens(credentials)
    await asyncio.sleep(100)
    assert await tokens(credentials, 20) == ["2"] * 20


async def test_a_late_refusal_does_not_discard_newer_credentials():
    credentials = Credentials(Source(lifetime=math.inf))
    first = await credentials.current()
    for _ in range(2):
        credentials.refused(first)
        assert await tokens(credentials, 3) == ["2"] * 3


async def test_a_failed_refresh_keeps_the_old_credentials_until_they_expire(caplog):
    source = Source(lifetime=100)
    credentials = Credentials(source)
    await tokens(credentials)
    source.broken = True
    await asyncio.sleep(85)
    assert await tokens(credentials) == await tokens(credentials) == ["1"]
    assert source.calls == 2
    assert "keeping the old ones: broken" in caplog.text

    await asyncio.sleep(15)
    waiters = [credentials.current() for _ in range(5)]
    results = await asyncio.gather(*waiters, return_exceptions=True)
    assert ([type(result) for result in results], source.calls) == ([ConfigError] * 5, 3)
    source.broken = False
    assert await tokens(credentials) == ["4"]


async def test_a_waiter_takes_over_from_a_cancelled_refresh():
    credentials = Credentials(Source())
    first, second = (asyncio.create_task(credentials.current()) for _ in range(2))
    await asyncio.sleep(0.5)
    first.cancel()
    assert (await second).authorization == "2"
