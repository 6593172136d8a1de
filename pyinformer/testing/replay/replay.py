"""Playing a recording to informers."""

import asyncio
import os
from collections.abc import Sequence

from aiohttp import web

from pyinformer.api import FieldSelector, Resource, ResourceType, Selector
from pyinformer.testing.replay.recording import read_recording
from pyinformer.testing.replay.track_server import TrackServer
from pyinformer.testing.replay.tracks import History, Track, View, histories


class Replay(TrackServer):
    """Serves a recording on loopback for an `async with` block; connect with `kubeconfig`.

    A list always gives the recording's first state, and a watch the changes after it, from
    `play()` on. They come as fast as they are read, or with `speed=1` at the recorded pace.
    Only lists and watches are answered. A bad file raises `RecordingError`.
    """

    def __init__(self, path: str | os.PathLike[str], *, speed: float | None = None) -> None:
        super().__init__(speed)
        self._path = path
        self._histories: dict[ResourceType, History] = {}
        self._tracks: dict[tuple[ResourceType, View], Track] = {}

    async def _load(self) -> Sequence[ResourceType]:
        loaded = await asyncio.to_thread(lambda: histories(read_recording(self._path)))
        self._histories = {history.kind: history for history in loaded}
        return list(self._histories)

    def _track(self, kind: ResourceType, namespace: str, request: web.BaseRequest) -> Track:
        labels = Selector(request.query.get("labelSelector", ""))
        view = View(namespace, labels, FieldSelector(request.query.get("fieldSelector", "")))
        if (kind, view) not in self._tracks:
            self._tracks[kind, view] = self._histories[kind].track(view)
        return self._tracks[kind, view]

    def last_version(self, kind: type[Resource]) -> str:
        """Returns the last resource version of this kind in the replay.

        Once `informer.wait_for_version` returns for it, the handlers have seen every event.
        """
        wanted = kind.resource_type
        for recorded, history in self._histories.items():
            if (recorded.api_version, recorded.kind) == (wanted.api_version, wanted.kind):
                return str(history.last_version)
        raise LookupError(f"the recording {self._path} has no {wanted}")
