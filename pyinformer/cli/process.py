"""The life of a command's process: its loop, its signals, its log and its exit code."""

import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable

import anyio

from pyinformer.client import KubernetesError

_YOUNG_OBJECTS = 10_000
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


class _OneLineFormatter(logging.Formatter):
    """A message may quote an object or a webhook, whose text must not pass for a log line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return super().formatMessage(record).translate(_ESCAPES)


def configure_logging(level: int) -> None:
    """Log to standard error: pyinformer from `level` up, other libraries from WARNING."""
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)-7s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("pyinformer").setLevel(level)


def run_command(
    name: str, main: Callable[[], Awaitable[object]], expected: tuple[type[Exception], ...] = ()
) -> int:
    """Run `main` on uvloop and return an exit code.

    SIGINT, SIGTERM or SIGHUP cancels it, which counts as success. A `KubernetesError` or one of
    `expected` is printed as a line, without a traceback.
    """

    reported: tuple[type[Exception], ...] = (KubernetesError, *expected)

    async def cancel_on_signal(scope: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for _ in signals:
                scope.cancel()

    async def supervise() -> int:
        code, work = 0, anyio.CancelScope()
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_on_signal, work)
            with work:
                try:
                    await main()
                except reported as error:
                    print(f"{name}: {error}", file=sys.stderr)
                    code = 1
            group.cancel_scope.cancel()
        return code

    # At the default of 700, nearly every network chunk would set off a collection.
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        return anyio.run(supervise, backend_options={"use_uvloop": True})
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
