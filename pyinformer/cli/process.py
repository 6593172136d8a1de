"""What a command's process needs: its event loop, its signals, its log and its exit code."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from pyinformer._async.thread_calls import ALL_CALLS, end_process
from pyinformer.cli.log_formats import JsonFormatter, TextFormatter
from pyinformer.cli.memory import release_memory_periodically
from pyinformer.client import KubernetesError
from pyinformer.runtime import ReconcileFilter

_GC_THRESHOLD = 10_000
_SWITCH_SECONDS = 0.0005


def configure_logging(level: int, *, json: bool = False) -> None:
    """Log to standard error: pyinformer from `level` up, other libraries from WARNING."""
    handler = logging.StreamHandler()
    handler.addFilter(ReconcileFilter())
    handler.setFormatter(JsonFormatter() if json else TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("pyinformer").setLevel(level)


def _handle_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Ignores the error that uvloop reports when TLS data arrives on a closed connection."""
    error = context.get("exception")
    is_late = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (is_late and "SSL protocol" in context["message"]):
        loop.default_exception_handler(context)


def run_command(
    name: str, main: Callable[[], Awaitable[object]], expected: tuple[type[Exception], ...] = ()
) -> int:
    """Run `main` on uvloop and return an exit code.

    SIGINT, SIGTERM or SIGHUP cancels it, which counts as success. A `KubernetesError` or one of
    `expected` is printed as a line, without a traceback. A manager's calls in threads cannot be
    cancelled, so the process ends at once if they outlast its Lease or meet a second signal.
    """

    reported: tuple[type[Exception], ...] = (KubernetesError, *expected)

    def end_now(reason: str) -> None:
        print(f"{name}: {reason}", file=sys.stderr, flush=True)
        os._exit(1)

    async def cancel_on_signal(scope: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for _ in signals:
                if scope.cancel_called and ALL_CALLS:
                    end_now("stopped while calls still ran in threads")
                scope.cancel()

    async def supervise() -> int:
        asyncio.get_running_loop().set_exception_handler(_handle_loop_error)
        end_process.set(end_now)
        code, work = 0, anyio.CancelScope()
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_on_signal, work)
            group.start_soon(release_memory_periodically)
            with work:
                try:
                    await main()
                except reported as error:
                    print(f"{name}: {error}", file=sys.stderr)
                    code = 1
            group.cancel_scope.cancel()
        return code

    # At the default of 700, nearly every network chunk would set off a collection.
    gc.set_threshold(_GC_THRESHOLD)
    # After each system call, the loop waits this long for a busy thread to give up the GIL.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Each request in flight has a connection. Go programs raise this limit too.
    with suppress(ValueError, OSError):
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    try:
        return anyio.run(supervise, backend_options={"use_uvloop": True})
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
