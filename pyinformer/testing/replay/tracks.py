"""A track is one kind's list and watch events in a replay, as the bytes that go on the wire."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
from msgspec import Raw

from pyinformer.api import (
    DecodeError,
    FieldSelector,
    Resource,
    ResourceType,
    Selector,
    Unstructured,
)
from pyinformer.testing.replay.recording import Recording, RecordingError

END_OF_LIST = {"k8s.io/initial-events-end": "true"}


@dataclass
class Track:
    """One kind's encoded list and events. The list has `first_version`, and each event adds 1."""

    content_type: ClassVar[str] = "application/json"

    kind: ResourceType
    first_version: int
    listed: Sequence[bytes]
    events: Sequence[bytes]
    """Each item is a whole watch frame, or is empty for an event that a selector hides."""
    times: Sequence[float]

    def frame(self, type: str, obj: bytes) -> bytes:
        return b'{"type":"%s","object":%s}\n' % (type.encode(), obj)

    def bookmark(self, version: int, annotations: dict[str, str]) -> bytes:
        metadata = {"resourceVersion": str(version), "annotations": annotations}
        return self.frame("BOOKMARK", self._document(self.kind.kind, metadata=metadata))

    def page(self, items: Sequence[bytes], continue_at: str) -> bytes:
        metadata = {"resourceVersion": str(self.first_version), "continue": continue_at}
        return self._document(
            f"{self.kind.kind}List", metadata=metadata, items=list(map(Raw, items))
        )

    def _document(self, kind: str, **members: object) -> bytes:
        return msgspec.json.encode({"kind": kind, "apiVersion": self.kind.api_version, **members})


@dataclass(frozen=True)
class View:
    """The namespace and the selectors of a request."""

    namespace: str
    labels: Selector
    fields: FieldSelector

    def shows(self, obj: Resource) -> bool:
        return (
            self.namespace in ("", obj.namespace)
            and self.labels.matches(obj.metadata.labels)
            and self.fields.matches(obj)
        )


@dataclass
class History:
    """One kind's recorded objects and changes.

    Resource versions are renumbered, since those of a recording may have gaps or repeats.
    """

    kind: ResourceType
    listed: list[Resource] = field(default_factory=list)
    changes: list[tuple[float, str, Resource]] = field(default_factory=list)

    @property
    def last_version(self) -> int:
        return 1 + len(self.listed) + len(self.changes)

    def track(self, view: View) -> Track:
        shown = [obj for obj in self.listed if view.shows(obj)]
        times = [at for at, _, _ in self.changes]
        track = Track(self.kind, 1 + len(self.listed), [obj.to_json() for obj in shown], (), times)
        track.events = list(self._frames(track, view, {obj.key for obj in shown}))
        return track

    def _frames(self, track: Track, view: View, visible: set[str]) -> Iterator[bytes]:
        """As on a real server, entering or leaving a selection is an add or a delete."""
        for _, type, obj in self.changes:
            before, after = obj.key in visible, type != "DELETED" and view.shows(obj)
            (visible.add if after else visible.discard)(obj.key)
            seen = "MODIFIED" if before and after else "ADDED" if after else "DELETED"
            yield track.frame(seen, obj.to_json()) if before or after else b""


def histories(recording: Recording) -> list[History]:
    found = {kind: History(kind) for kind in recording.kinds}
    for number, entry in enumerate(recording.entries, 2):
        history = found[entry.kind]
        try:
            obj = Unstructured.of(entry.kind.api_version, entry.kind.kind).from_json(entry.json)
        except DecodeError as error:
            raise RecordingError(f"line {number} of the recording is damaged: {error}") from None
        version = str(history.last_version + 1)
        obj = obj.replace(metadata=obj.metadata.replace(resource_version=version))
        if entry.type != "LISTED":
            history.changes.append((entry.at, entry.type, obj))
        elif history.changes:
            raise RecordingError(f"line {number} of the recording lists an object after a change")
        else:
            history.listed.append(obj)
    return list(found.values())
