"""A script that starts Python programs by forking, so that each is spared the slow imports.

Usage: fork_server.py SOCKET

A client connects and sends one line of JSON. The child answers with its process id, which is that
of its process group too, and lives for as long as the connection. The server imports only the
modules that it is told to, so a program's own start anew in every child.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from importlib import import_module
from typing import Any, NoReturn


def _end() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _end_with(connection: socket.socket) -> None:
    try:
        connection.recv(1)
    finally:
        _end()


def _become(request: dict[str, Any], connection: socket.socket) -> NoReturn:
    os.setpgid(0, 0)
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        log = os.open(request["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        for stream in sys.stdout, sys.stderr:
            os.dup2(log, stream.fileno())
        os.environ.update(request["environment"])
        sys.path[:], sys.argv[1:] = request["path"], request["arguments"]
        connection.sendall(b"%d\n" % os.getpid())
        threading.Thread(target=_end_with, args=[connection], daemon=True).start()
        runpy.run_module(request["module"], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        _end()


def main(address: str) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as lines:
            if not (line := lines.readline()):
                continue
            request = json.loads(line)
            for module in request["imports"]:
                import_module(module)
            gc.freeze()  # A collection in the child would copy every page.
            if os.fork() == 0:
                listener.close()
                _become(request, connection)


if __name__ == "__main__":
    main(*sys.argv[1:])
