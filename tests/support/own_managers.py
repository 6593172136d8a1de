"""A barrier for each `Manager` that a test runs in its own process. See `waiting.consistently`."""

from contextlib import asynccontextmanager, suppress
from functools import partial, wraps
from weakref import WeakKeyDictionary, WeakSet

import pytest

from pyinformer import Manager
from pyinformer.cache import InformerStopped, SharedInformer
from pyinformer.client import KubernetesError
from pyinformer.testing import FaultProxy
from waiting import barriers, eventually


def _total(manager, *names):
    families = manager.metrics.collect()
    return sum(each.value for family in families for each in family.samples if each.name in names)


async def _finishes_its_work(manager, informers, proxies):
    """A key that waits for a watch which the test holds back counts as finished."""
    paused = {plural for proxy in proxies for plural in proxy._paused}
    for informer, kind in list(informers.items()):
        if informer.has_synced and not paused & {None, kind.resource_type.plural}:
            with suppress(InformerStopped, KubernetesError):
                await informer.catch_up()
    await eventually(
        lambda: not _total(manager, "workqueue_depth", "controller_runtime_active_workers")
    )
    return _total(manager, "workqueue_adds_total")


@pytest.fixture(autouse=True)
def _barriers_of_own_managers(monkeypatch):
    informers, proxies = WeakKeyDictionary(), WeakSet()
    running, new_informer, new_proxy = Manager.running, SharedInformer.__init__, FaultProxy.__init__

    @wraps(new_informer)
    def noting_informer(self, client, kind, **options):
        new_informer(self, client, kind, **options)
        informers[self] = kind

    @wraps(new_proxy)
    def noting_proxy(self, *arguments, **options):
        new_proxy(self, *arguments, **options)
        proxies.add(self)

    @asynccontextmanager
    @wraps(running)
    async def with_barrier(self, *arguments, **options):
        async with running(self, *arguments, **options):
            barriers.append(barrier := partial(_finishes_its_work, self, informers, proxies))
            try:
                yield
            finally:
                barriers.remove(barrier)

    monkeypatch.setattr(SharedInformer, "__init__", noting_informer)
    monkeypatch.setattr(FaultProxy, "__init__", noting_proxy)
    monkeypatch.setattr(Manager, "running", with_barrier)
