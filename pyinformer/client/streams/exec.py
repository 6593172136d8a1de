"""A command in a container, by the protocols `v5.channel.k8s.io` and `v4.channel.k8s.io`."""

import re
from dataclasses import dataclass
from typing import NoReturn

from pyinformer._async.race import race
from pyinformer.api.meta.v1 import Status
from pyinformer.client.errors import OutputTooLarge, TransportError, error_from_status
from pyinformer.client.http.websocket import WebSocket

V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_CLOSE = 255
"""A message on this channel names another channel that has ended. Only v5 has it."""
_ARGUMENT_IN_URL = re.compile(r'(?<=[?&]command=)[^&"\s]+')


@dataclass(frozen=True, slots=True)
class ExecResult:
    """What a command wrote, and how it ended. A signal gives 128 plus its number."""

    stdout: bytes
    stderr: bytes
    exit_code: int


async def communicate(websocket: WebSocket, stdin: bytes, max_bytes: int) -> ExecResult:
    """Sends and receives at once, since a command may write before it has read all its input."""
    return await race(_collect(websocket, max_bytes), _feed(websocket, stdin))


async def _feed(websocket: WebSocket, stdin: bytes) -> NoReturn:
    if stdin:
        await websocket.send(_STDIN, stdin)
        await websocket.send(_CLOSE, bytes([_STDIN]))
    await websocket.keep_alive()


async def _collect(websocket: WebSocket, max_bytes: int) -> ExecResult:
    stdout, stderr = bytearray(), bytearray()
    while message := await websocket.receive():
        channel, data = message
        if channel == _STATUS and data:  # The server sends this last.
            return ExecResult(bytes(stdout), bytes(stderr), _exit_code(Status.from_json(data)))
        if channel in (_STDOUT, _STDERR):
            if len(stdout) + len(stderr) + len(data) > max_bytes:
                raise OutputTooLarge(
                    f"GET {websocket.path}: the command wrote more than max_bytes={max_bytes}"
                )
            (stdout if channel == _STDOUT else stderr).extend(data)
    raise TransportError(f"GET {websocket.path}: the server closed it without an exit code")


def _exit_code(status: Status) -> int:
    """Raises the server's error if the command has no exit code, as when it could not start."""
    if status.status == "Success":
        return 0
    for cause in status.details.causes if status.details else ():
        if cause.reason == "ExitCode" and cause.message.removeprefix("-").isdecimal():
            return int(cause.message)
    # A server that cannot reach the node quotes its URL, whose arguments may hold a password.
    message = _ARGUMENT_IN_URL.sub("REDACTED", status.message)
    raise error_from_status(status.replace(message=message, details=None))
