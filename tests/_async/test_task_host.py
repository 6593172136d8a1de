import asyncio

import pytest

from pyinformer._async.task_host import TaskHost

pytestmark = pytest.mark.looptime


def sleeper(ended, name):
    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(name)

    return work


async def test_a_task_is_cancelled_alone_or_with_its_host():
    ended = []
    async with TaskHost("the host") as host:
        host.spawn(sleeper(ended, "first"), "first")()
        host.spawn(sleeper(ended, "second"), "second")
        await asyncio.sleep(1)
        assert ended == ["first"]
        with pytest.raises(RuntimeError, match="already running"):
            await host.__aenter__()
    assert ended == ["first", "second"]
    with pytest.raises(RuntimeError, match="the host is not running"):
        host.spawn(sleeper(ended, "third"), "third")


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyError, KeyError), (asyncio.CancelledError, RuntimeError)]
)
async def test_no_task_dies_unnoticed(caplog, error, raised):
    async def fail():
        await asyncio.sleep(1)
        raise error

    ended, host = [], await TaskHost("the host").__aenter__()
    host.spawn(sleeper(ended, "other"), "other")
    host.spawn(fail, "the frail one")
    with pytest.raises(raised):
        await host.wait()
    assert ended == ["other"]
    assert "the frail one failed, which stops the host" in caplog.text
    with pytest.raises(raised):
        await host.__aexit__(None, None, None)
