"""Cases that run at the same time, so that they share their waiting, and are reported one by one.

    starts = Cases()

    @pytest.mark.cases(starts)
    async def test_starts(ns, cases):
        await cases.run(ns)

Each case is a test of its own, such as `test_starts[a_job_is_made]`. The first that pytest reaches
also runs the other selected ones, and those then report their result without any fixture.
"""

import asyncio

import pytest

_OUTCOME = pytest.StashKey[BaseException | None]()


class Cases(list):
    """`@cases.add` takes an async function, and `await cases.run(...)` calls all at once."""

    def add(self, case):
        self.append(case)
        return case

    async def outcomes(self, *arguments):
        results = await asyncio.gather(*(case(*arguments) for case in self), return_exceptions=True)
        return [each if isinstance(each, BaseException) else None for each in results]

    async def run(self, *arguments):
        outcomes = zip(self, await self.outcomes(*arguments), strict=True)
        if failures := {case.__name__: error for case, error in outcomes if error is not None}:
            raise BaseExceptionGroup(", ".join(failures), list(failures.values()))


class Selection:
    """The selected cases of one test function that have not run yet."""

    def __init__(self, item):
        self._item = item
        self._items = [
            each
            for each in item.session.items
            if (each.parent, getattr(each, "originalname", "")) == (item.parent, item.originalname)
            and _OUTCOME not in each.stash
        ]
        self.is_whole = len(self._items) == len(item.get_closest_marker("cases").args[0])

    async def run(self, *arguments):
        cases = Cases(each.callspec.params["cases"] for each in self._items)
        for item, error in zip(self._items, await cases.outcomes(*arguments), strict=True):
            item.stash[_OUTCOME] = error
        _report(self._item)


def _report(item):
    if (error := item.stash[_OUTCOME]) is not None:
        raise error


@pytest.fixture
def cases(request):
    return Selection(request.node)


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(cases): one test for each, run side by side")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("cases"):
        metafunc.parametrize("cases", marker.args[0], ids=lambda c: c.__name__, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if _OUTCOME in item.stash:
        item.fixturenames = []


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if _OUTCOME not in pyfuncitem.stash:
        return None
    _report(pyfuncitem)
    return True
