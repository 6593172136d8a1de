"""One run: the replay server in this process, one peer in another, and a check of its work."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import anyio
from aiohttp import web

from benchmarks import protobuf
from benchmarks.peers.protocol import Outcome, Task
from benchmarks.workloads import LISTED, RELISTED, WATCHED, Copies, Workload, fill, recorded
from pyinformer.api import ResourceType
from pyinformer.testing.replay.track_server import TrackServer, send, status_document
from pyinformer.testing.replay.tracks import Track

ROOT = Path(__file__).parents[1]
GO_PEER = ROOT / "benchmarks" / "out" / "clientgo"
RUST_PEER = GO_PEER.with_name("release") / "kubers"
PACED_RATE = 1000
_RUN_SECONDS = 180
_CHUNK_BYTES = 64 * 1024
_CHECKED = ("seen", "matched", "queued", "stored", "indexed", "checksum")


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    name: str
    command: tuple[str | Path, ...]
    protobuf: bool = False


def python_peer(name: str, module: str) -> Peer:
    return Peer(name, (sys.executable, "-m", f"benchmarks.peers.{module}"))


@asynccontextmanager
async def process_of(name: str, command: Sequence[str | Path], log: Path) -> AsyncIterator[int]:
    """Gives the process's id. If the process exits, the block ends with an error."""
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=output)
    try:
        with anyio.CancelScope() as scope:
            ended = asyncio.ensure_future(process.wait())
            ended.add_done_callback(lambda _: scope.cancel())
            yield process.pid
        if process.returncode is not None:
            text = await anyio.Path(log).read_text()
            raise BenchmarkError(f"{name} exited:\n{text[-2000:]}")
    finally:
        if process.returncode is None:
            process.kill()
        with anyio.CancelScope(shield=True):
            await process.wait()


@cache
def _encoded(plural: str, as_protobuf: bool) -> tuple[list[bytes], list[bytes]]:
    _, listed, changes = recorded(plural)
    documents = [template.json for template in (*listed, *changes)]
    if as_protobuf:
        documents = protobuf.to_protobuf(GO_PEER, documents)
    return documents[: len(listed)], documents[len(listed) :]


@lru_cache(maxsize=4)
def _track_of(workload: Workload, as_protobuf: bool) -> Track:
    """Events are made beforehand, so that the server outruns every peer."""
    kind, _, templates = recorded(workload.plural)
    listed, changes = _encoded(workload.plural, as_protobuf)
    times = [n / PACED_RATE for n in range(workload.events)]
    encoding = protobuf.ProtobufTrack if as_protobuf else Track
    track = encoding(kind, WATCHED, Copies(listed, workload.listed, LISTED), (), times)
    frames = [track.frame(t.type, change) for t, change in zip(templates, changes, strict=True)]
    track.events = [fill(frames[n], copy, version) for n, copy, version in workload.turns()]
    return track


class _Server(TrackServer):
    def __init__(self, workload: Workload, as_protobuf: bool, task: Task) -> None:
        super().__init__(1 if task.mode == "latency" else None)
        self._large_chunks = task.large_chunks
        self._workload = workload
        self._current = _track_of(workload, as_protobuf)
        self.sent_at: list[float] = []

    async def _load(self) -> Sequence[ResourceType]:
        # kopf does not start until discovery lists namespaces, though it never reads them here.
        return [self._current.kind, ResourceType("", "v1", "Namespace", "namespaces", False)]

    def _track(self, kind: ResourceType, namespace: str, request: web.BaseRequest) -> Track:
        return self._current

    async def _send_batch(self, request: web.BaseRequest, frames: Sequence[bytes]) -> None:
        self.sent_at += [time.time()] * len(frames)
        if self._large_chunks:
            data = b"".join(frames)
            frames = [data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES)]
        await super()._send_batch(request, frames)

    async def _after_events(self, request: web.BaseRequest, track: Track) -> None:
        if self._workload.relist and track.first_version == WATCHED:
            changed = Copies(_encoded(self._workload.plural, False)[0], len(track.listed), RELISTED)
            self._current = replace(track, first_version=RELISTED + len(changed), listed=changed)
            expired = json.dumps(status_document(410, "Expired", "too old")).encode()
            await send(request, [track.frame("ERROR", expired)])
        await super()._after_events(request, track)


async def _converse(peer: Peer, task: Task, server: TrackServer | None) -> Outcome:
    process = await asyncio.create_subprocess_exec(
        *peer.command, json.dumps(asdict(task)), stdout=asyncio.subprocess.PIPE, cwd=ROOT
    )
    assert process.stdout is not None
    try:
        async with asyncio.timeout(_RUN_SECONDS):
            if await process.stdout.readline() == b"synced\n" and server is not None:
                server.play()
            output = await process.stdout.read()
            if await process.wait():
                raise BenchmarkError(f"{peer.name} failed with exit code {process.returncode}")
    except TimeoutError:
        raise BenchmarkError(f"{peer.name} did not finish in {_RUN_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Outcome(**json.loads(output))


def check(peer: Peer, outcome: Outcome, expected: Outcome) -> None:
    for figure in _CHECKED:
        found, wanted = getattr(outcome, figure), getattr(expected, figure)
        if found != wanted:
            raise BenchmarkError(f"{peer.name} skipped work: {figure} is {found}, not {wanted}")


@dataclass(frozen=True)
class Run:
    task: Task
    outcome: Outcome
    latencies: Sequence[float] = ()


async def run_once(peer: Peer, workload: Workload | None, task: Task) -> Run:
    if workload is None:
        outcome = await _converse(peer, task, None)
        check(peer, outcome, Outcome(seen=task.events))
        return Run(task, outcome)
    async with _Server(workload, peer.protobuf, task) as server:
        task = replace(
            task,
            server=server.server,
            kubeconfig=str(server.kubeconfig),
            plural=workload.plural,
            listed=workload.listed,
            events=workload.listed if workload.relist else workload.events,
            protobuf=peer.protobuf,
        )
        outcome = await _converse(peer, task, server)
    check(peer, outcome, workload.expected(task))
    pairs = zip(server.sent_at, outcome.worked_at, strict=task.mode == "latency")
    return Run(task, outcome, [worked - sent for sent, worked in pairs])
