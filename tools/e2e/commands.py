"""Running a program to its end, and waiting for a condition."""

import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class E2EError(Exception):
    """Something that the cluster needs is missing, or has failed."""


def run(*command: str | Path, stdin: str = "", timeout: float = 300) -> str:
    """Returns the output of a command that must succeed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        output = (done.stdout + done.stderr)[-3000:]
        raise E2EError(f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{output}")
    return done.stdout


def wait_for(what: str, check: Callable[[], T], timeout: float = 180) -> T:
    """Returns the first true result of `check`. A command that fails in it means "not yet"."""
    deadline, last_error = time.monotonic() + timeout, ""
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except E2EError as error:
            last_error = f": {error}"
        time.sleep(0.5)
    raise E2EError(f"waited {timeout:.0f} s for {what}{last_error}")
