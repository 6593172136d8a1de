"""Waiting for a cluster to reach a state."""

import asyncio
import dis
import inspect
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import pairwise
from types import CodeType
from typing import Any, TypeVar, overload

from pyinformer.client import NotFound
from pyinformer.testing.logged_failures import logged_failures

T = TypeVar("T")
_Errors = tuple[type[Exception], ...]

_INTERVAL = 0.05
_LONGEST_REPR = 2000


def _only_asserts(check: object) -> bool:
    """Whether `check` is a `def` that returns no value anywhere.

    `None` from anything else is a look-up that found nothing, and must not pass for success.
    """
    while isinstance(check, partial):
        check = check.func
    code = getattr(inspect.unwrap(check), "__code__", None) if callable(check) else None
    if (
        type(code) is not CodeType
        or code.co_name == "<lambda>"
        or code.co_flags & inspect.CO_GENERATOR
    ):
        return False
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        gives_none = (before.opname, before.argval) == ("LOAD_CONST", None)
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not gives_none):
            return False
    return True


def _is_unmet_raises(error: BaseException) -> bool:
    """`pytest.raises` fails as `pytest.fail` does, but only the latter means "give up"."""
    pytest = sys.modules.get("pytest")
    failed = pytest is not None and isinstance(error, pytest.fail.Exception)
    return failed and str(error).startswith("DID NOT RAISE")


def _describe(outcome: object) -> str:
    if isinstance(outcome, BaseException):
        return f"last raised {type(outcome).__name__}: {outcome}"
    hint = " (only a def with no `return <value>` passes with None)" if outcome is None else ""
    return f"last returned {repr(outcome)[:_LONGEST_REPR]}{hint}"


@overload
async def eventually(
    check: Callable[[], Awaitable[None]], timeout: float = ..., *, ignoring: _Errors = ...
) -> None: ...
@overload
async def eventually(
    check: Callable[[], Awaitable[T | None]], timeout: float = ..., *, ignoring: _Errors = ...
) -> T: ...
@overload
async def eventually(
    check: Callable[[], None], timeout: float = ..., *, ignoring: _Errors = ...
) -> None: ...
@overload
async def eventually(
    check: Callable[[], T | None], timeout: float = ..., *, ignoring: _Errors = ...
) -> T: ...
async def eventually(
    check: Callable[[], Any], timeout: float = 30, *, ignoring: _Errors = (NotFound,)
) -> Any:
    """Call `check`, plain or async, until it returns something true, and return that.

    A `def` that has no `return <value>` passes as a test does, by running to its end. A failed
    assertion or one of `ignoring` means "not yet"; any other error is raised at once. After
    `timeout` seconds, a check under way is cancelled and `AssertionError` says what was last seen,
    and which errors the managers in this process have logged.
    """
    __tracebackhide__ = True
    if not callable(check):
        if inspect.iscoroutine(check):
            check.close()
        raise TypeError("eventually() calls its check again and again: pass `f`, not `f()`")
    clock = asyncio.get_running_loop().time
    started, only_asserts = clock(), _only_asserts(check)
    not_yet: _Errors = (AssertionError, *ignoring)
    tries = finished = 0
    outcome: object = None
    with logged_failures() as failures:
        try:
            async with asyncio.timeout(timeout) as limit:
                while True:
                    tries, tried_at = tries + 1, clock()
                    try:
                        outcome = await _call(check)
                    except BaseException as error:
                        if not (isinstance(error, not_yet) or _is_unmet_raises(error)):
                            raise
                        outcome = error
                    else:
                        if outcome or only_asserts:
                            return outcome
                    finished = tries
                    await asyncio.sleep(_INTERVAL)
        except TimeoutError:
            if not limit.expired():
                raise
    seen = [_describe(outcome)] if finished else []
    if finished < tries:
        seen.insert(0, f"was cancelled {clock() - tried_at:.1f} s into try {tries}")
    name = getattr(check, "__name__", "<lambda>").replace("<lambda>", "the check")
    raise AssertionError(
        f"not so after {clock() - started:.1f} s and {tries} {'try' if tries == 1 else 'tries'}: "
        f"{name} {', and '.join(seen)}{failures.report()}"
    ) from (outcome if isinstance(outcome, BaseException) else None)


async def _call(check: Callable[[], Any]) -> Any:
    __tracebackhide__ = True
    result = check()
    return await result if inspect.isawaitable(result) else result
