"""The files that a controller works with, which may be replaced while kcm stands by or runs."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio

from pyinformer import Controller
from pyinformer._async.followed_files import FollowedFiles
from pyinformer.api import Resource
from pyinformer.client import ConfigError
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

V = TypeVar("V")


class ControllerFiles:
    """Loads each file at once, so that a mistake stops kcm at its start, and again on election."""

    def __init__(self) -> None:
        self.followed: list[FollowedFiles[Any]] = []
        self.are_fresh = asyncio.Event()

    def add(self, file: Path, load: Callable[[Path], V]) -> Callable[[], Awaitable[V]]:
        """Returns a function that gives what `load` has made of the file's last good contents."""
        self.followed.append(each := FollowedFiles([file], partial(load, file), (ConfigError,)))

        async def current() -> V:
            await self.are_fresh.wait()
            return each.value

        return current


class FileFollower(BackgroundTask):
    """After a change of one of the files, has the controller reconcile each `affected` object.

    `key` is reconciled then too, and once at the start, for a controller that may have no object.
    """

    def __init__(
        self,
        files: ControllerFiles,
        controller: Controller[Any],
        affected: Callable[[Any], bool] = lambda _: True,
        key: str | None = None,
    ) -> None:
        super().__init__(name=f"{controller.name}-files", reads=[controller.kind])
        self._files = files
        self._controller = controller
        self._affected = affected
        self._key = key

    async def run(self, ctx: TaskContext) -> None:
        async with anyio.create_task_group() as group:
            for each in self._files.followed:
                await each.refresh()
                group.start_soon(each.follow, partial(group.start_soon, self._reconcile_all, ctx))
            self._files.are_fresh.set()
            self._reconcile_key(ctx)

    def _reconcile_key(self, ctx: TaskContext) -> None:
        if self._key is not None:
            ctx.enqueue(self._controller.name, self._key)

    async def _reconcile_all(self, ctx: TaskContext) -> None:
        self._reconcile_key(ctx)
        objects: list[Resource] = ctx.caches[self._controller.kind].list()
        async for obj in Pacer().each(objects):
            if self._affected(obj):
                ctx.enqueue(self._controller.name, obj.key)
