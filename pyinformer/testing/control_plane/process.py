"""Child processes that cannot outlive this one."""

import asyncio
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import anyio

_WATCHDOG = Path(__file__).with_name("watchdog.py")


class Supervised:
    """A child process that writes to `output`, or else to this process's own output.

    It belongs to no event loop or task, and is killed when this process ends in any way.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        output: BinaryIO | None = None,
        owns: Path | None = None,
    ) -> None:
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", _WATCHDOG, owns or "", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for the parent, which stops things in order.
        )

    @property
    def exit_code(self) -> int | None:
        """The exit code, or None while the program runs."""
        return self._watchdog.poll()

    async def stop(self, grace: float = 0) -> int:
        """Send SIGTERM and wait up to `grace` seconds, then kill it. Returns the exit code."""
        with anyio.CancelScope(shield=True):
            return await asyncio.to_thread(self._stop, grace)
        raise AssertionError("a shielded scope is not cancelled")

    def _stop(self, grace: float) -> int:
        assert self._watchdog.stdin is not None
        if grace:
            self._watchdog.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._watchdog.wait(grace)
        self._watchdog.stdin.close()
        return self._watchdog.wait()


class Process(Supervised):
    """A program that runs beside a `ControlPlane`, with its output in the file `log`.

    It belongs to no event loop or task, and is killed when this process ends in any way.
    """

    def __init__(self, command: Sequence[str | Path], log: Path, owns: Path | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            super().__init__(command, output, owns)
