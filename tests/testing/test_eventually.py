import asyncio
import logging
from functools import partial

import pytest

from pyinformer.api.meta.v1 import Status
from pyinformer.client import NotFound
from pyinformer.testing import eventually

pytestmark = pytest.mark.looptime

MISSING = NotFound(Status(code=404, reason="NotFound", message='pods "p" not found'))


def playing(*outcomes):
    """A check that gives each outcome in turn, and the last one for ever."""
    left = list(outcomes)

    async def check():
        outcome = left.pop(0) if len(left) > 1 else left[0]
        if outcome == "hang":
            await asyncio.Event().wait()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return check


async def test_the_first_true_result_is_returned():
    assert await eventually(playing(None, [], MISSING, AssertionError(), [1], [2])) == [1]


async def test_a_check_of_assertions_passes_when_they_hold():
    tries = []

    def plain(wanted):
        tries.append(None)
        assert len(tries) == wanted

    async def awaiting():
        async with asyncio.timeout(1):
            with pytest.raises(NotFound):
                await gone()

    gone = playing(1, 1, MISSING)
    await eventually(partial(plain, 3))
    await eventually(awaiting)
    assert len(tries) == 3


def looks_up(key="absent"):
    if key:
        return {}.get(key)
    return None


def either(found=0):
    return found and None


@pytest.mark.parametrize("check", [lambda: None, looks_up, either, partial({}.get, "absent")])
async def test_a_look_up_that_finds_nothing_does_not_pass(check):
    with pytest.raises(AssertionError, match=r"last returned (None|0)"):
        await eventually(check, 1)


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ((0, []), "10 tries: check last returned []"),
        ((0, AssertionError("1 != 2")), "10 tries: check last raised AssertionError: 1 != 2"),
        ((MISSING,), f"10 tries: check last raised NotFound: {MISSING}"),
        (("hang",), "1 try: check was cancelled 0.5 s into try 1"),
        ((0, [], "hang"), "3 tries: check was cancelled 0.4 s into try 3, and last returned []"),
    ],
)
async def test_a_failure_says_what_was_seen(outcomes, message):
    with pytest.raises(AssertionError) as caught:
        await eventually(playing(*outcomes), 0.49)
    assert str(caught.value) == f"not so after 0.5 s and {message}"
    assert caught.value.__cause__ is (outcomes[-1] if "raised" in message else None)


@pytest.mark.parametrize("error", [KeyError("k"), TimeoutError("the check's own"), MISSING])
async def test_other_errors_are_raised_at_once(error):
    with pytest.raises(type(error)):
        await eventually(playing(error, True), ignoring=())
    assert await eventually(playing(error, True), ignoring=(type(error),))


async def test_pytest_fail_gives_up():
    with pytest.raises(pytest.fail.Exception, match="no hope"):
        await eventually(lambda: pytest.fail("no hope"))


async def test_a_call_in_place_of_a_check_is_refused():
    with pytest.raises(TypeError, match=r"pass `f`, not `f\(\)`"):
        await eventually(playing(True)())


async def test_the_latest_logged_errors_are_shown_and_those_of_earlier_waits_are_not():
    log = logging.getLogger("pyinformer.controller.web")

    def check():
        for number in range(30):
            log.error("failure %d", number, exc_info=KeyError())
        return False

    with pytest.raises(AssertionError) as failed:
        await eventually(check, 0.01)
    shown = [f"  pyinformer.controller.web: failure {number}" for number in range(20, 30)]
    assert str(failed.value).splitlines()[2:] == shown
    with pytest.raises(AssertionError, match=r"last returned False\Z"):
        await eventually(lambda: False, 0.01)
