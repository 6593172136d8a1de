"""Writes that begin with a cached object, when the server disagrees with it or refuses them."""

import pytest

from kcm_controllers.common.live import delete_if, get_live, list_live, retry_live
from owning import Objects, asks
from pyinformer.client import Conflict, NotFound
from pyinformer.testing import refuse


@pytest.fixture
def here(client, namespace):
    return Objects(client, namespace)


def is_expired(obj):
    return "renewed" not in obj.metadata.labels


@pytest.mark.parametrize("read", [get_live, list_live])
async def test_only_what_is_still_due_is_deleted(here, proxy, proxied, read):
    names = "current", "busy", "renewed", "replaced", "gone"
    cached = _, busy, renewed, replaced, gone = [await here.make(name) for name in names]
    await here.edit(busy, labels={"seen": "yes"})
    for each in replaced, gone:
        await here.delete(each)
    kept = await here.edit(renewed, labels={"renewed": "yes"}), await here.make("replaced")

    results = [await delete_if(proxied, each, is_expired, read=read) for each in cached]
    assert results == [True, True, False, False, False]
    await here.go(*cached[:2])
    await here.are_untouched(*kept)
    assert [r.method for r in proxy.requests if "current" in f"{r.path}{r.query}"] == ["DELETE"]


@pytest.mark.parametrize(("code", "error"), [(404, NotFound), (409, Conflict)])
async def test_a_refusal_is_raised(here, proxy, proxied, code, error):
    cached = await here.make("a")
    for method in "PUT", "DELETE":
        proxy.intercept(asks(method, "/a"), refuse(code), None)
    with pytest.raises(error):
        await delete_if(proxied, cached, is_expired)
    with pytest.raises(error):
        await retry_live(proxied, cached, proxied.replace)
    assert sum(map(asks("PUT", "/a"), proxy.requests)) == 1
