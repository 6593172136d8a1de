"""Serving a `Track` over loopback HTTP, the way an API server answers lists and watches."""

import asyncio
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from pyinformer.api import ResourceType
from pyinformer.client.paths import group_path
from pyinformer.testing.control_plane.kubeconfigs import write_kubeconfig
from pyinformer.testing.replay.tracks import END_OF_LIST, Track

_FRAMES_PER_WRITE = 32


def status_document(code: int, reason: str, message: str) -> dict[str, Any]:
    failure = {"status": "Failure", "reason": reason, "message": message, "code": code}
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, **failure}


def _refusal(code: int, reason: str, message: str) -> web.Response:
    return web.json_response(status_document(code, reason, message), status=code)


def _count(request: web.BaseRequest, parameter: str) -> int:
    text = request.query.get(parameter) or "0"
    if not text.isdecimal():
        raise ValueError(f"{parameter} must be a whole number")
    return int(text)


def _discovery(kinds: Sequence[ResourceType]) -> dict[str, Any]:
    """The documents of discovery in its per-group form, by path."""
    documents: dict[str, Any] = {
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0-replay"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
    }
    groups: dict[str, Any] = {}
    for kind in [ResourceType("", "v1", ""), *kinds]:
        version = {"groupVersion": kind.api_version, "version": kind.version}
        if group_path(kind) not in documents:
            listing = {"kind": "APIResourceList", "groupVersion": kind.api_version, "resources": []}
            documents[group_path(kind)] = listing
            if kind.group:
                group = {"name": kind.group, "versions": [], "preferredVersion": version}
                groups.setdefault(kind.group, group)["versions"].append(version)
        if kind.plural:
            names = {"name": kind.plural, "singularName": kind.kind.lower(), "kind": kind.kind}
            resource = {**names, "namespaced": kind.namespaced, "verbs": ["list", "watch"]}
            documents[group_path(kind)]["resources"].append(resource)
    documents["/apis"] = {"kind": "APIGroupList", "apiVersion": "v1", "groups": [*groups.values()]}
    return documents


class TrackServer:
    """Serves lists and watches from tracks. A subclass chooses the track for each request.

    `speed` divides the events' recorded times. With None, events are sent without pauses.
    """

    server: str
    kubeconfig: Path

    def __init__(self, speed: float | None) -> None:
        if speed is not None and not speed > 0:
            raise ValueError("the speed must be above 0, or None for no pauses at all")
        self._speed = speed
        self._playing = asyncio.Event()
        self._began = 0.0

    async def _load(self) -> Sequence[ResourceType]:
        raise NotImplementedError

    def _track(self, kind: ResourceType, namespace: str, request: web.BaseRequest) -> Track:
        raise NotImplementedError

    def play(self) -> None:
        """Start sending the changes. Until then, watches stay open and quiet."""
        if not self._playing.is_set():
            self._began = asyncio.get_running_loop().time()
            self._playing.set()

    async def __aenter__(self) -> Self:
        kinds = await self._load()
        self._documents = _discovery(kinds)
        self._kinds = {(group_path(kind), kind.plural): kind for kind in kinds}
        async with AsyncExitStack() as stack:
            server = web.Server(self._answer, handler_cancellation=True, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.01)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.server = f"http://127.0.0.1:{runner.addresses[0][1]}"
            directory = await asyncio.to_thread(tempfile.TemporaryDirectory, prefix="pyinformer-")
            stack.push_async_callback(asyncio.to_thread, directory.cleanup)
            self.kubeconfig = Path(directory.name, "kubeconfig")
            await asyncio.to_thread(write_kubeconfig, self.kubeconfig, {"server": self.server}, {})
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._open.aclose()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method != "GET":
            return _refusal(405, "MethodNotAllowed", "a replay takes no writes")
        path = request.path.rstrip("/")
        if path in self._documents:
            return web.json_response(self._documents[path])
        parent, _, plural = path.rpartition("/")
        group, _, namespace = parent.partition("/namespaces/")
        kind = self._kinds.get((group, plural))
        if kind is None or "/" in namespace:
            # A 404 would tell the caller that its object is gone.
            message = "a replay answers only lists and watches of the recorded kinds"
            return _refusal(405, "MethodNotAllowed", message)
        try:
            track = self._track(kind, namespace, request)
            if request.query.get("watch", "").lower() in ("true", "1"):
                version, seconds = (
                    _count(request, "resourceVersion"),
                    _count(request, "timeoutSeconds"),
                )
                return await self._watch(request, track, version, seconds)
            start = _count(request, "continue")
            end = start + (_count(request, "limit") or len(track.listed))
        except ValueError as error:
            return _refusal(400, "BadRequest", str(error))
        page = track.page(track.listed[start:end], str(end) if end < len(track.listed) else "")
        return web.Response(body=page, content_type=track.content_type)

    async def _watch(
        self, request: web.BaseRequest, track: Track, version: int, seconds: int
    ) -> web.StreamResponse:
        streaming = request.query.get("sendInitialEvents") == "true"
        position = 0 if streaming or not version else version - track.first_version
        if not 0 <= position <= len(track.events):
            return _refusal(410, "Expired", f"the replay has no version {version}")
        response = web.StreamResponse(headers={"Content-Type": track.content_type})
        await response.prepare(request)
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(seconds or None):
                if streaming or not version:
                    for start in range(0, len(track.listed), _FRAMES_PER_WRITE):
                        objects = track.listed[start : start + _FRAMES_PER_WRITE]
                        await send(request, (track.frame("ADDED", obj) for obj in objects))
                if streaming:
                    await send(request, [track.bookmark(track.first_version, END_OF_LIST)])
                await self._send_events(request, track, position)
                await self._after_events(request, track)
        return response

    async def _send_events(self, request: web.BaseRequest, track: Track, position: int) -> None:
        await self._playing.wait()
        clock = asyncio.get_running_loop().time
        while position < len(track.events):
            end = min(position + _FRAMES_PER_WRITE, len(track.events))
            if self._speed is not None:
                await asyncio.sleep(self._began + track.times[position] / self._speed - clock())
                end = bisect_right(
                    track.times, (clock() - self._began) * self._speed, position + 1, end
                )
            await self._send_batch(request, track.events[position:end])
            position = end

    async def _send_batch(self, request: web.BaseRequest, frames: Sequence[bytes]) -> None:
        await send(request, frames)

    async def _after_events(self, request: web.BaseRequest, track: Track) -> None:
        if request.query.get("allowWatchBookmarks") == "true":
            await send(request, [track.bookmark(track.first_version + len(track.events), {})])
        await asyncio.Event().wait()


async def send(request: web.BaseRequest, frames: Iterable[bytes]) -> None:
    """Sends each event as one HTTP chunk, as an API server does, but all in a single write."""
    if request.transport is None or request.transport.is_closing():
        raise ConnectionResetError
    request.transport.write(b"".join(b"%x\r\n%s\r\n" % (len(f), f) for f in frames if f))
    await request.writer.drain()
    await asyncio.sleep(0)
