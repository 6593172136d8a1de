"""A value that is loaded from files, and loaded again when they change."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from pyinformer._async.own_threads import in_own_thread

log = logging.getLogger("pyinformer.files")

V = TypeVar("V")

_POLL_SECONDS = 1
_SETTLING_SECONDS = 0.25
_MAX_BYTES = 1024 * 1024


def read_small(file: Path) -> bytes:
    """Returns the file's bytes. Raises OSError, or ValueError if it is larger than 1 MiB."""
    with file.open("rb") as stream:
        data = stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError("it is larger than 1 MiB")
    return data


def _contents(file: Path) -> bytes:
    """Only changes matter here. Loading the file reports why it cannot be read."""
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MAX_BYTES)
    return b""


class FollowedFiles(Generic[V]):
    """`value` is the last result of `load` that worked, so a half-written file breaks nothing.

    `load` reads the files itself, and raises one of `errors` if they are unusable. The constructor
    calls it and lets that error through; it blocks, so call it in a thread.
    """

    def __init__(
        self, files: Sequence[Path], load: Callable[[], V], errors: tuple[type[Exception], ...]
    ) -> None:
        self._files = files
        self._load = load
        self._errors = errors
        self._loaded = self._read()
        self._last_error: str | None = None
        self.value = load()

    def _read(self) -> list[bytes]:
        return list(map(_contents, self._files))

    async def refresh(self) -> bool:
        """Loads the files if they have changed, and returns whether `value` is new."""
        if (contents := await in_own_thread(self._read)) == self._loaded:
            return False
        # A bundle that is being written is valid after each of its certificates.
        await asyncio.sleep(_SETTLING_SECONDS)
        try:
            value = await in_own_thread(self._load)
        except self._errors as error:
            if self._last_error != str(error):
                what = "pair" if len(self._files) == 2 else "file"
                log.warning("%s; keeping the last good %s", error, what)
            self._last_error = str(error)
            return False
        if await in_own_thread(self._read) != contents:
            return False
        self.value, self._loaded, self._last_error = value, contents, None
        log.info("using the new %s", self._files[0])
        return True

    async def follow(self, on_change: Callable[[], object] = lambda: None) -> NoReturn:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if await self.refresh():
                on_change()
