"""The daemon that reports whether the operator can reach each database's server."""

import asyncio
import struct
from contextlib import closing

from database.kinds import Database, DatabaseStatus
from database.server import PORT
from pyinformer import DaemonContext
from pyinformer.api import set_condition
from pyinformer.api.core.v1 import Pod
from pyinformer.api.meta.v1 import Condition

INTERVAL = 10.0
TIMEOUT = 5.0

# This is a StartupMessage of protocol 3.0: its length, the version and its parameters.
_PARAMETERS = b"user\0postgres\0\0"
STARTUP = struct.pack("!IHH", 8 + len(_PARAMETERS), 3, 0) + _PARAMETERS


def address_of(pod: Pod) -> tuple[str, int]:
    """Returns where to probe. Tests replace this function, since simulated pods run nothing."""
    return pod.status.pod_ip, PORT


async def probe(host: str, port: int) -> str:
    """Begins to log in, and returns a condition's reason. No password is sent."""
    try:
        async with asyncio.timeout(TIMEOUT):
            reader, writer = await asyncio.open_connection(host, port)
            with closing(writer):
                writer.write(STARTUP)
                message_type = await reader.read(1)
    except OSError:  # This includes TimeoutError.
        return "NoResponse"
    # The server asks for authentication, or sends an error such as "starting up".
    return {b"R": "Accepting", b"E": "Rejecting"}.get(message_type, "NoResponse")


async def check(db: Database, ctx: DaemonContext) -> None:
    pod = ctx.caches[Pod].get(f"{db.key}-0")
    reason = await probe(*address_of(pod)) if pod and pod.status.pod_ip else "NoPod"
    status = "True" if reason == "Accepting" else "False"
    healthy = Condition(type="Healthy", status=status, reason=reason)

    def with_health(latest: Database) -> DatabaseStatus:
        conditions = set_condition(latest.status.conditions, healthy, ctx.now())
        return latest.status.replace(conditions=conditions)

    await ctx.set_status(db, with_health)


async def monitor(db: Database, ctx: DaemonContext) -> None:
    while True:
        await check(db, ctx)
        await asyncio.sleep(INTERVAL)
