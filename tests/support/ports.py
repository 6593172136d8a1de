"""A port for a program that cannot choose its own."""

import random
import socket
from contextlib import suppress

# The system hands out only higher ports, so none of these is taken before the program has started.
_PORTS = range(10_000, 30_000)


def free_port():
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
