"""A container's log, as lines of text."""

from collections.abc import AsyncGenerator

from pyinformer._async.pacing import Pacer
from pyinformer.client.errors import OutputTooLarge
from pyinformer.client.http.transport import Query, translated
from pyinformer.client.streams.pods import PodTarget

_MAX_LINE_BYTES = 16 * 1024 * 1024


async def read_lines(
    pod: PodTarget, container: str | None, query: Query
) -> AsyncGenerator[str, None]:
    transport, path = pod.transport, f"{pod.path}/log"
    response = await transport.connect(
        transport.connections.watches,
        path,
        {"container": container or await pod.default_container(), **query},
        read_timeout=None if query["follow"] else transport.timeout,
    )
    unfinished, pacer = bytearray(), Pacer()
    try:
        while True:
            try:
                chunk = b"".join(await response.read_chunks())
            except OSError as error:
                raise translated(error, f"GET {path}") from None
            if not chunk:
                break
            first, *others = chunk.split(b"\n")
            unfinished += first
            if len(unfinished) > _MAX_LINE_BYTES:
                limit = f"{_MAX_LINE_BYTES >> 20} MiB"
                raise OutputTooLarge(f"GET {path}: a line is longer than the limit of {limit}")
            if others:
                lines, unfinished = [bytes(unfinished), *others[:-1]], bytearray(others[-1])
                async for line in pacer.each(lines):
                    yield line.decode(errors="replace")
        if unfinished:
            yield unfinished.decode(errors="replace")
    finally:
        response.close()
