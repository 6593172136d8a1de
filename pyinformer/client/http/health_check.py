"""Noticing connections to a frozen server, whose kernel still answers TCP's keep-alive.

HTTP/2 has pings for that. HTTP/1.1 can ping only a connection that is idle, and behind a balancer
nothing tells which connections lead to the same server. So one answer that is overdue, be it a
ping's or the end of a watch, is held against every connection that has been silent for as long.
"""

import logging
import math
from collections.abc import Iterable

from pyinformer.client.http.connection import Connection, ConnectionLost, Request, Response

log = logging.getLogger("pyinformer.client")

TRUSTED_SECONDS = 1
"""A connection that has answered this recently is used without a ping."""
_GRACE_SECONDS = 5


async def ping(connection: Connection, headers: str) -> None:
    """Any answer releases the connection to its pool. Raises `OSError` if none comes.

    Go's HTTP server answers this request itself, before authentication, auditing and queueing.
    """
    try:
        response = connection.send(Request("OPTIONS", "*", headers))
        response.due_at = response.silent_since
        await response.begins()
        await response.read()
    except BaseException:
        connection.abort()
        raise


def mark_resumable(watch: Response, timeout_seconds: float) -> None:
    """Notes that the server is to end `watch` after that time, and that a cut loses nothing."""
    watch.due_at, watch.patience = watch.silent_since + timeout_seconds, _GRACE_SECONDS


class HealthCheck:
    """Cuts the connections that may lead to a frozen server. The pools of a client share one."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._frozen_by = -math.inf
        """A connection that has been heard from since this time leads to another server."""

    def run(self, connections: Iterable[Connection], now: float) -> None:
        waiting = [(each, response) for each in connections if (response := each.awaited)]
        for connection, response in waiting:
            missed_at = max(response.due_at, response.silent_since)
            if now - missed_at > _GRACE_SECONDS:
                if missed_at > self._frozen_by + _GRACE_SECONDS:
                    log.info("a server at %s has stopped answering", self._server)
                # A request may have been entrusted to that server for a moment longer.
                self._frozen_by = max(self._frozen_by, missed_at + TRUSTED_SECONDS)
                connection.abort(ConnectionLost("the server has stopped answering"))
        for connection, response in waiting:
            if response.silent_since < min(self._frozen_by, now - response.patience):
                connection.abort(ConnectionLost("it may lead to a server that has frozen"))
