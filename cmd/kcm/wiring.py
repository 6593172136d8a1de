"""From settings to running controllers."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio

from kcm import service_accounts
from kcm.catalogue.entry import OWN_IDENTITY, Skipped
from kcm.flags import Settings
from pyinformer import Client, Manager
from pyinformer.client import ServerError, TransportError

log = logging.getLogger("pyinformer.kcm")

# The server takes a write's field manager from what comes before the first slash. With the Go
# binary's name there, objects do not change hands when one manager takes over from the other.
_USER_AGENT = f"kube-controller-manager/kcm-{version('pyinformer')}"
_SERVER_PATIENCE = 10


@asynccontextmanager
async def assembled(settings: Settings) -> AsyncIterator[tuple[Manager, Client]]:
    """A manager with the chosen controllers, and the client for its caches."""
    async with Client.connect(
        kubeconfig=settings.kubeconfig,
        qps=settings.qps,
        burst=settings.burst,
        user_agent=_USER_AGENT,
    ) as client:
        await _wait_for_server(client)
        settings.given.server_ca_file = client.ca_file
        manager = Manager("kcm", resync=random.uniform(12, 24) * 3600, gc_freeze=True)
        for entry in settings.controllers:
            try:
                created = entry.create(settings.given)
            except Skipped as reason:
                log.info("skipping %s: %s", entry.name, reason)
                continue
            parts = created if isinstance(created, Sequence) else [created]
            agent = f"{_USER_AGENT} {parts[0].name}"
            if settings.use_service_account_credentials and entry.account != OWN_IDENTITY:
                own = service_accounts.client_for(client, entry.account or parts[0].name, agent)
            else:
                own = client.derive(user_agent=agent)
            for part in parts:
                manager.add(part, client=own)
        yield manager, client


async def _wait_for_server(client: Client) -> None:
    """A server that is starting beside kcm gets a moment; a wrong address ends in an error."""
    reason = f"no answer in {_SERVER_PATIENCE} s"
    with anyio.move_on_after(_SERVER_PATIENCE):
        while True:
            try:
                await client.request("GET", "/version")
                return
            except (TransportError, ServerError) as error:
                reason = str(error)
            await asyncio.sleep(0.5)
    raise TransportError(f"cannot reach {client.server}: {reason}")


async def run(settings: Settings) -> None:
    async with assembled(settings) as (manager, client):
        await manager.run(client, leader_election=settings.leader_election)
