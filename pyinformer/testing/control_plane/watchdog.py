"""A script that runs a command for exactly as long as its own standard input stays open.

The pipe closes however its parent ends, a SIGKILL included. The command is then killed, and the
directory named first, if any, is removed. SIGINT and SIGTERM are passed on to the command.
Whatever the command has started in its process group ends with it.

Usage: watchdog.py DIRECTORY COMMAND...
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_PR_SET_PDEATHSIG = 1


def _die_with_watchdog() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main(directory: str, *command: str) -> int:
    try:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, preexec_fn=_die_with_watchdog, process_group=0
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    for passed_on in signal.SIGINT, signal.SIGTERM:
        signal.signal(passed_on, lambda number, _: child.send_signal(number))
    orphaned = threading.Event()

    def kill_at_end_of_input() -> None:
        os.read(0, 1)
        orphaned.set()
        child.kill()

    threading.Thread(target=kill_at_end_of_input, daemon=True).start()
    status = child.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    if directory and orphaned.is_set():
        time.sleep(0.1)  # The other programs are being killed too, and may still write there.
        shutil.rmtree(directory, ignore_errors=True)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
