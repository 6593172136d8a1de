"""Saving what informers see of a cluster."""

import asyncio
import gzip
import os
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import BinaryIO

import anyio

from pyinformer.api import Resource, ResourceType, Unstructured
from pyinformer.api.selectors import SelectorLike
from pyinformer.cache import SharedInformerFactory
from pyinformer.client import Client
from pyinformer.testing.replay.recording import (
    EntryType,
    RecordingError,
    end_line,
    entry_line,
    header_line,
)
from pyinformer.testing.replay.redaction import without_secrets, without_values

_FLUSH_SECONDS = 0.25


def _create(path: Path) -> BinaryIO:
    try:
        return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
    except OSError as error:
        raise RecordingError(f"cannot create {path}: {error.strerror}") from None


class _RecordingWriter:
    """Collects lines on the event loop, and compresses them in a thread."""

    def __init__(self, file: BinaryIO, kinds: Sequence[ResourceType], keep_values: bool) -> None:
        self._redacted = without_secrets if keep_values else without_values
        self._file = file
        self._gzip = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
        self._lines = [header_line(kinds)]
        self._clock = asyncio.get_running_loop().time
        self._started = self._clock()
        self.entries = 0

    def add(self, type: EntryType, kind: int, *states: Resource) -> None:
        at = 0 if type == "LISTED" else self._clock() - self._started
        self._lines.append(entry_line(type, at, kind, self._redacted(states[-1])))
        self.entries += 1

    async def flush(self, last: bool = False) -> None:
        lines, self._lines = self._lines, []
        if last:
            lines.append(end_line(self._clock() - self._started))
        try:
            with anyio.CancelScope(shield=True):  # A cancelled write would lose these lines.
                await anyio.to_thread.run_sync(self._write, lines, last)
        except OSError as error:
            raise RecordingError(f"cannot write the recording: {error.strerror}") from None

    def _write(self, lines: list[bytes], last: bool) -> None:
        try:
            self._gzip.writelines(lines)
        finally:
            if last:
                with self._file:
                    self._gzip.close()


async def record(
    client: Client,
    kinds: Sequence[ResourceType],
    path: Path,
    *,
    namespace: str | None = None,
    selector: SelectorLike = "",
    seconds: float | None = None,
    keep_values: bool = False,
    progress: Callable[[str], object] = lambda step: None,
) -> None:
    """Records into a new file for `seconds`, or until cancelled. Both leave a complete file.

    `keep_values` turns the redaction off, except for Secrets and last-applied annotations.
    """
    if await anyio.Path(path).exists():
        raise RecordingError(f"{path} exists; a recording never replaces a file")
    classes = [Unstructured.of(kind.api_version, kind.kind) for kind in kinds]
    # Access is checked first, since an informer would retry a refusal for ever.
    for each in classes:
        async with aclosing(client.pages(each, namespace=namespace, page_size=1)) as pages:
            listed = await anext(pages)
        async with client.watch(
            each, namespace=namespace, resource_version=listed.resource_version
        ):
            pass
    async with SharedInformerFactory(client) as factory:
        informers = [
            factory.informer(each, namespace=namespace, selector=selector, managed_fields=True)
            for each in classes
        ]
        await factory.wait_for_sync()
        writer = _RecordingWriter(await anyio.to_thread.run_sync(_create, path), kinds, keep_values)
        try:
            for number, informer in enumerate(informers):
                informer.add_handler(
                    on_initial=partial(writer.add, "LISTED", number),
                    on_add=partial(writer.add, "ADDED", number),
                    on_update=partial(writer.add, "MODIFIED", number),
                    on_delete=partial(writer.add, "DELETED", number),
                )
            with anyio.CancelScope(shield=True):
                await factory.wait_for_sync()
            progress(f"listed {writer.entries} objects; recording changes")
            with anyio.move_on_after(seconds):
                while True:
                    await writer.flush()
                    await asyncio.sleep(_FLUSH_SECONDS)
        finally:
            for informer in informers:
                factory.release(informer)
            await writer.flush(last=True)
            progress(f"wrote {writer.entries} entries to {path}")
