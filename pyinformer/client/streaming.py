"""The verbs that reach into a pod: logs, exec and port-forward."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from datetime import UTC, datetime
from functools import partial

from pyinformer.api import Resource, ResourceType, Unstructured
from pyinformer.client.errors import BadRequest, Forbidden
from pyinformer.client.http.transport import Query
from pyinformer.client.http.websocket import open_websocket
from pyinformer.client.paths import one_namespace, resource_path
from pyinformer.client.reading import ReadingClient
from pyinformer.client.streams.default_container import default_container
from pyinformer.client.streams.exec import V4, V5, ExecResult, communicate
from pyinformer.client.streams.logs import read_lines
from pyinformer.client.streams.port_forward import PROTOCOL, listen
from pyinformer.client.writes import Write

_PODS = ResourceType("", "v1", "Pod", "pods", namespaced=True)
_POD = Unstructured.of("v1", "Pod", plural="pods", namespaced=True)


def _flag(is_set: bool) -> str | None:
    return "true" if is_set else None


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


def _check_port(name: str, port: int, lowest: int) -> None:
    if not isinstance(port, int) or isinstance(port, bool) or not lowest <= port <= 65535:
        raise ValueError(f"{name} must be a number from {lowest} to 65535, not {port!r}")


class StreamingClient(ReadingClient):
    def _locate_pod(self, pod: Resource | str, namespace: str | None) -> tuple[str, str]:
        """The pod's namespace and name."""
        one_namespace(namespace)
        if isinstance(pod, str):
            return namespace or self._default_namespace(_PODS), pod
        kind = pod.resource_type if isinstance(pod, Resource) else None
        if kind is None or (kind.group, kind.kind) != ("", "Pod"):
            given = kind.kind if kind else type(pod).__name__
            raise TypeError(f"expected a Pod or the name of one, not a {given}")
        if namespace and pod.namespace and namespace != pod.namespace:
            raise ValueError(f"the pod {pod.key} is not in the namespace {namespace!r}")
        return pod.namespace or namespace or self._default_namespace(_PODS), pod.name

    async def _default_container(self, pod: Resource | str, namespace: str) -> str | None:
        if not isinstance(pod, str) and (container := default_container(pod)):
            return container
        name = pod if isinstance(pod, str) else pod.name
        try:
            return default_container(await self.get(_POD, name, namespace=namespace))
        except Forbidden:
            return None  # The server then takes the only container, and refuses a pod with more.

    def logs(
        self,
        pod: Resource | str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        follow: bool = False,
        previous: bool = False,
        tail_lines: int | None = None,
        since_seconds: int | None = None,
        since_time: datetime | None = None,
        timestamps: bool = False,
        limit_bytes: int | None = None,
    ) -> AsyncGenerator[str, None]:
        """The lines of a container's log, without their newlines.

        With `follow` it goes on until the container ends, and does not reconnect. Bytes that are
        not UTF-8 become U+FFFD. A line over 16 MiB raises `OutputTooLarge`.
        """
        namespace, name = self._locate_pod(pod, namespace)
        path = resource_path(_PODS, namespace, name, "log")
        if since_time is not None and since_time.utcoffset() is None:
            raise ValueError("since_time needs a time zone")
        query: Query = {
            "follow": _flag(follow),
            "previous": _flag(previous),
            "tailLines": tail_lines,
            "sinceSeconds": since_seconds,
            "sinceTime": since_time.astimezone(UTC).isoformat() if since_time else None,
            "timestamps": _flag(timestamps),
            "limitBytes": limit_bytes,
        }
        transport = self._transport
        read_timeout = None if follow else transport.timeout

        async def read() -> AsyncGenerator[str, None]:
            chosen = {"container": container or await self._default_container(pod, namespace)}
            log = read_lines(transport, path, {**chosen, **query}, read_timeout)
            async with aclosing(log) as lines:
                async for line in lines:
                    yield line

        return read()

    async def exec(
        self,
        pod: Resource | str,
        command: Sequence[str],
        *,
        namespace: str | None = None,
        container: str | None = None,
        stdin: bytes | str = b"",
        max_bytes: int = 16 * 1024 * 1024,
    ) -> ExecResult:
        """Runs a command to its end, with no shell and no terminal. This counts as a write.

        A non-zero exit code is no error. More than `max_bytes` of stdout and stderr together
        raises `OutputTooLarge`. There is no timeout once the command has started. Cancelling
        closes the connection, but Kubernetes may leave the command running.
        """
        namespace, name = self._locate_pod(pod, namespace)
        path = resource_path(_PODS, namespace, name, "exec")
        if not isinstance(stdin, bytes | str):
            raise TypeError(f"stdin must be bytes or a string, not {type(stdin).__name__}")
        if max_bytes < 0:
            raise ValueError("max_bytes cannot be negative")
        data = stdin.encode() if isinstance(stdin, str) else stdin
        query: Query = {
            "command": _checked_command(command),
            "container": container or await self._default_container(pod, namespace),
            "stdin": _flag(bool(data)),
            "stdout": "true",
            "stderr": "true",
        }
        # v4 cannot say that stdin has ended, so a command that reads it would wait for ever.
        protocols = [V5] if data else [V5, V4]
        write = Write("exec", _PODS, namespace, name, "exec")
        websocket = await open_websocket(self._transport, path, query, protocols, write)
        with closing(websocket):
            return await communicate(websocket, data, max_bytes)

    @asynccontextmanager
    async def port_forward(
        self, pod: Resource | str, port: int, *, namespace: str | None = None, local_port: int = 0
    ) -> AsyncIterator[tuple[str, int]]:
        """Yields a host and a port on loopback that lead to the pod's. This counts as a write.

        A missing pod or permission raises at once. A connection that fails later is closed, and
        the cause is logged. Leaving the block cuts the connections that are still open.
        """
        namespace, name = self._locate_pod(pod, namespace)
        path = resource_path(_PODS, namespace, name, "portforward")
        _check_port("port", port, 1)
        _check_port("local_port", local_port, 0)
        transport, query = self._transport, {"ports": port}
        write = Write("port_forward", _PODS, namespace, name, "portforward")
        try:
            # Without an upgrade, the server makes its checks and opens no connection to the pod.
            (
                await transport.connect(transport.connections.watches, path, query, write=write)
            ).close()
        except BadRequest as error:
            if "upgrade request required" not in str(error).lower():
                raise
        connect = partial(open_websocket, transport, path, query, [PROTOCOL], write)
        async with listen(local_port, connect, f"{write.key}:{port}") as address:
            yield address
