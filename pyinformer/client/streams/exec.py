"""A command in a container, by the protocols `v5.channel.k8s.io` and `v4.channel.k8s.io`."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from pyinformer._async.race import race
from pyinformer.api.meta.v1 import Status
from pyinformer.client.errors import OutputTooLarge, TransportError, error_from_status
from pyinformer.client.http.transport import Query
from pyinformer.client.streams.pods import PODS, PodTarget
from pyinformer.client.streams.websockets import open_websocket
from pyinformer.client.writes import Write

if TYPE_CHECKING:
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


def _checked_command(command: Sequence[str]) -> list[str]:
    """No error quotes the command, which may hold a password."""
    if isinstance(command, str) or not isinstance(command, Sequence):
        raise TypeError('a command is a list of arguments, such as ["sh", "-c", "echo hello"]')
    if not all(isinstance(argument, str) for argument in command):
        raise TypeError("each argument of a command must be a string")
    if not command or not command[0]:
        raise ValueError("a command needs the name of a program")
    if any("\0" in argument for argument in command):
        raise ValueError("an argument of a command cannot hold a NUL character")
    return list(command)


async def run_command(
    pod: PodTarget, container: str | None, command: Sequence[str], stdin: bytes | str, limit: int
) -> ExecResult:
    if not isinstance(stdin, bytes | str):
        raise TypeError(f"stdin must be bytes or a string, not {type(stdin).__name__}")
    if limit < 0:
        raise ValueError("max_bytes cannot be negative")
    data = stdin.encode() if isinstance(stdin, str) else stdin
    query: Query = {
        "command": _checked_command(command),
        "container": container or await pod.default_container(),
        "stdin": "true" if data else None,
        "stdout": "true",
        "stderr": "true",
    }
    # v4 cannot say that stdin has ended, so a command that reads it would wait for ever.
    protocols = [V5] if data else [V5, V4]
    write = Write("exec", PODS, pod.namespace, pod.name, "exec")
    websocket = await open_websocket(pod.transport, f"{pod.path}/exec", query, protocols, write)
    with closing(websocket):
        # The two run at once, since a command may write before it has read all its input.
        return await race(_collect(websocket, limit), _feed(websocket, data))


async def _feed(websocket: "WebSocket", stdin: bytes) -> NoReturn:
    if stdin:
        await websocket.send(_STDIN, stdin)
        await websocket.send(_CLOSE, bytes([_STDIN]))
    await websocket.keep_alive()


async def _collect(websocket: "WebSocket", max_bytes: int) -> ExecResult:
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
