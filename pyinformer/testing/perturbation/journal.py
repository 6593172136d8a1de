"""Every change to the cluster in one order, from etcd's own watch, and writes that go around the
API server.

One watch covers every kind, needs no conversion webhook, and shares nothing with what is tested.
"""

import asyncio
import json
import ssl
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp

from pyinformer._async.race import cancel_and_wait
from pyinformer.testing.control_plane.control_plane import ControlPlane
from pyinformer.testing.control_plane.errors import ControlPlaneError
from pyinformer.testing.perturbation.objects import (
    Json,
    Kind,
    decode,
    kind_of,
    name_of,
    namespace_of,
)

_EVERY_KEY = {"key": "AA==", "range_end": "AA=="}
_MAX_OPERATIONS = 100
_BOOKKEEPING = tuple(f"/registry/{part}/" for part in ("events", "ranges", "masterleases"))


@dataclass(frozen=True)
class Change:
    key: str
    old: Json | None
    new: Json | None
    old_bytes: bytes | None

    @property
    def subject(self) -> Json:
        return self.new or self.old or {}


def _encoded(data: bytes) -> str:
    return b64encode(data).decode()


class Journal:
    def __init__(self, session: aiohttp.ClientSession, tls: ssl.SSLContext) -> None:
        self._session, self._tls = session, tls
        self._following: asyncio.Task[None] | None = None
        self.revision = 0
        self.listeners: list[Callable[[Change], None]] = []
        self.keys: dict[Kind, dict[tuple[str, str], str]] = defaultdict(dict)
        """The key of each object that has ever changed, by its namespace and name."""
        self.changed_at: dict[str, int] = {}
        self.deleted_at: dict[str, int] = {}

    @classmethod
    @asynccontextmanager
    async def of(cls, plane: ControlPlane, after: int | None = None) -> AsyncIterator["Journal"]:
        """The plane must store JSON. The default is to report the changes from now on."""
        etcd = plane.etcd_tools
        async with aiohttp.ClientSession(etcd.url, timeout=aiohttp.ClientTimeout()) as session:
            journal = cls(session, await asyncio.to_thread(etcd.tls))
            journal.follow(await journal._latest_revision() if after is None else after)
            try:
                yield journal
            finally:
                await journal.stop()

    def follow(self, revision: int) -> None:
        """Reports the changes after this revision, or else all that etcd still has."""
        self.revision = revision
        self._following = asyncio.create_task(self._follow(), name="following etcd")

    async def wait(self) -> None:
        """Raises what ends the watch, which may be a listener's error."""
        if self._following is not None:
            await self._following

    async def stop(self) -> None:
        following, self._following = self._following, None
        await cancel_and_wait([following] if following else [])

    async def catch_up(self) -> None:
        """Returns once the listeners have heard of every write that has been answered."""
        latest = await self._latest_revision()
        while self.revision < latest:
            if self._following is not None and self._following.done():
                raise ControlPlaneError("the watch of etcd has ended") from (
                    self._following.exception()
                )
            await asyncio.sleep(0.005)

    async def touch(self, key: str) -> bool:
        """Gives the object a new version with the same contents. False says that it is absent."""
        name = _encoded(key.encode())
        exists = {"key": name, "target": "VERSION", "result": "GREATER", "version": 0}
        put = {"request_put": {"key": name, "ignore_value": True, "ignore_lease": True}}
        return bool((await self._ask("txn", compare=[exists], success=[put])).get("succeeded"))

    async def write(self, values: Mapping[str, bytes | None]) -> None:
        """None removes a key, which no finalizer or webhook can hold up."""
        operations = [
            {"request_delete_range": {"key": _encoded(key.encode())}}
            if value is None
            else {"request_put": {"key": _encoded(key.encode()), "value": _encoded(value)}}
            for key, value in values.items()
        ]
        for at in range(0, len(operations), _MAX_OPERATIONS):
            await self._ask("txn", success=operations[at : at + _MAX_OPERATIONS])

    async def _latest_revision(self) -> int:
        return int((await self._ask("range", key=_EVERY_KEY["key"]))["header"]["revision"])

    async def _ask(self, call: str, **body: Any) -> Any:
        async with self._session.post(f"/v3/kv/{call}", json=body, ssl=self._tls) as response:
            response.raise_for_status()
            return await response.json()

    async def _follow(self) -> None:
        while True:
            watch = {**_EVERY_KEY, "prev_kv": True, "start_revision": self.revision + 1}
            request = self._session.post("/v3/watch", json={"create_request": watch}, ssl=self._tls)
            async with request as response:
                await self._read_until_compacted(response)

    async def _read_until_compacted(self, response: aiohttp.ClientResponse) -> None:
        pending = b""
        async for chunk in response.content.iter_any():
            *lines, pending = (pending + chunk).split(b"\n")
            for result in (json.loads(line)["result"] for line in lines):
                if "compact_revision" in result:
                    self.revision = int(result["compact_revision"]) - 1
                    return
                for event in result.get("events", ()):
                    self._note(event)
        raise ControlPlaneError("etcd has closed the connection")

    def _note(self, event: Json) -> None:
        self.revision = int(event["kv"]["mod_revision"])
        key = b64decode(event["kv"]["key"]).decode(errors="replace")
        before, after = (b64decode(event.get(at, {}).get("value", "")) for at in ("prev_kv", "kv"))
        if before == after or key.startswith(_BOOKKEEPING):
            return
        change = Change(key, decode(before), decode(after), before or None)
        self.changed_at[key] = self.revision
        if not after:
            self.deleted_at[key] = self.revision
        if obj := change.subject:
            self.keys[kind_of(obj)][namespace_of(obj), name_of(obj)] = key
            for listener in self.listeners:
                listener(change)
