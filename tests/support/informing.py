"""Informers for tests: fed through the FIFO, or on the real server behind the fault proxy."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager, suppress

from histories import versions
from pyinformer import SharedInformer
from pyinformer.api.core.v1 import ConfigMap, PodTemplate
from pyinformer.cache import Snapshot
from pyinformer.testing import refuse
from releases import STREAMS_CACHED_KINDS
from replies import status_body
from waiting import eventually


class FedInformer(SharedInformer):
    """An informer with an idle reflector, whose FIFO the test fills."""

    def __init__(self):
        super().__init__(None, ConfigMap)
        self.reflector.run = asyncio.Event().wait

    def feed(self, event, *objects):
        self._fifo.extend([(event, obj) for obj in objects])

    def feed_list(self, version, *objects):
        self._fifo.replace(Snapshot({obj.key: obj for obj in objects}, str(version)))


@asynccontextmanager
async def running(runnable):
    task = asyncio.create_task(runnable.run())
    try:
        yield runnable
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def synced(client, kind, namespace, **options):
    async with running(SharedInformer(client, kind, namespace=namespace, **options)) as informer:
        await informer.wait_for_sync(30)
        yield informer


async def agrees(informer, client, *histories):
    """Wait until the store and the histories equal the server."""
    scope = informer.scope
    objects = await client.list(scope.kind, **scope.filters)
    await eventually(lambda: versions(informer.store.list()) == versions(objects))
    for history in histories:
        await eventually(lambda history=history: history.assert_equals(objects))


def template(name, namespace):
    containers = [{"name": "app", "image": "app:1"}]
    metadata = {"name": name, "namespace": namespace}
    return PodTemplate.from_dict(
        {"metadata": metadata, "template": {"spec": {"containers": containers}}}
    )


def is_watch(request):
    """A watch that resumes from a version, as opposed to a streaming list."""
    return request.is_watch and not is_streaming_list(request)


def is_streaming_list(request):
    return request.query.get("sendInitialEvents") == "true"


def is_list(request):
    """The first page of a list, as opposed to a look at the server's version."""
    is_look = request.query.get("limit") == "1" and "Metadata" in request.headers.get("Accept", "")
    return "limit" in request.query and "continue" not in request.query and not is_look


def asked(proxy, matches):
    return [request for request in proxy.requests if matches(request)]


def lists(proxy, plural=""):
    """The lists that were served, in pages or streamed. The kind must be in the watch cache."""
    found = asked(proxy, lambda request: is_list(request) or is_streaming_list(request))
    found = [request for request in found if request.path.endswith(plural)]
    if not STREAMS_CACHED_KINDS and found and is_streaming_list(found[0]):
        del found[0]  # The server has refused it.
    return found


async def watching(proxy):
    """Wait until the proxy relays a watch that has not been cut."""
    await eventually(
        lambda: any(
            r._http.transport and not r._http.transport.is_closing() for r in proxy._watches
        )
    )


def event_line(event, obj):
    return json.dumps({"type": event, "object": obj}).encode() + b"\n"


def error_line(code, reason):
    return event_line("ERROR", status_body(code, reason))


@asynccontextmanager
async def missed(proxy, then=None):
    """The informer hears nothing of the block. Its next watch gets `then`, or else a 410."""
    over = asyncio.Event()

    async def answer(proxy, request):
        await over.wait()
        return await (then or refuse(410, "Expired"))(proxy, request)

    before = len(asked(proxy, is_watch))
    proxy.intercept(is_watch, answer)
    # A watch that is still being opened escapes the first cut.
    await eventually(lambda: proxy.cut_watches() or len(asked(proxy, is_watch)) > before)
    yield
    over.set()


def warnings_in(caplog):
    records = [r for r in caplog.records if r.name.startswith("pyinformer")]
    return [r.getMessage() for r in records if r.levelno >= logging.WARNING]
