"""From settings to running controllers."""

import asyncio
import logging
import random
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

import anyio

from kcm import go_flags, service_accounts
from kcm.catalogue.entry import OWN_IDENTITY, Entry, Skipped
from kcm.flags import Settings
from kcm.serving.server import serving
from kcm.shadow import flags as shadow_flags
from kcm.shadow.report import Shadow
from pyinformer import Client, Controller, Manager
from pyinformer.client import ConfigError, Forbidden, ServerError, TooManyRequests, TransportError

log = logging.getLogger("pyinformer.kcm")

# The server takes a write's field manager from what comes before the first slash. With the Go
# binary's name there, objects do not change hands when one manager takes over from the other.
_USER_AGENT = f"kube-controller-manager/kcm-{version('pyinformer')}"
_SERVER_PATIENCE = 10
_RESERVE_WORKERS = 10
_SUITED_TO = "1.34", "1.35"


@asynccontextmanager
async def assembled(settings: Settings) -> AsyncIterator[tuple[Manager, Client]]:
    """A manager with the chosen controllers, and the client for its caches."""
    async with Client.connect(
        kubeconfig=settings.kubeconfig,
        server=settings.master,
        qps=settings.qps,
        burst=settings.burst,
        user_agent=_USER_AGENT,
    ) as connected:
        shadow = Shadow(connected, settings.given.shadow_patience) if settings.shadow else None
        client = shadow.client if shadow else connected
        if settings.leader_election is None:
            _check_version(await _server_version(client))
        settings.given.server_ca_file = client.ca_file
        resync = random.uniform(1, 2) * settings.given.min_resync_period
        around = shadow.ledger.around if shadow else None
        manager = Manager("kcm", resync=resync, gc_freeze=True, around=around)
        if shadow:
            shadow.accompany(manager)
        for entry in settings.controllers:
            try:
                names = _add(manager, entry, settings, client)
            except Skipped as reason:
                log.info("skipping %s: %s", entry.name, reason)
            else:
                if shadow:
                    shadow.ledger.aliases |= dict.fromkeys(names, entry.alias)
        yield manager, client


def _add(manager: Manager, entry: Entry, settings: Settings, client: Client) -> list[str]:
    """Returns the names of the entry's parts."""
    if settings.shadow:
        shadow_flags.check(entry)
    created = entry.create(settings.given)
    parts = created if isinstance(created, Sequence) else [created]
    agent = f"{_USER_AGENT} {parts[0].name}"
    if settings.use_service_account_credentials and entry.account != OWN_IDENTITY:
        own = service_accounts.client_for(client, entry.account or parts[0].name, agent)
    else:
        own = client.derive(user_agent=agent)
    workers = go_flags.workers(settings.given).get(entry.alias)
    for part in parts:
        if entry.separate_rate_limits:
            own = own.derive()
        try:
            count = workers if isinstance(part, Controller) else None
            manager.add(part, client=own, workers=count, reserve_workers=_RESERVE_WORKERS)
        except ValueError:
            raise ConfigError(f"{entry.name} uses the name {part.name!r}, which is taken") from None
    return [part.name for part in parts]


async def _server_version(client: Client) -> bytes:
    """A server that is starting beside kcm gets a moment; a wrong address ends in an error."""
    reason = f"no answer in {_SERVER_PATIENCE} s"
    with anyio.move_on_after(_SERVER_PATIENCE):
        while True:
            try:
                return await client.request("GET", "/version")
            # Until it has read the roles, a server that is starting refuses everyone.
            except (TransportError, ServerError, TooManyRequests, Forbidden) as error:
                reason = str(error)
            await asyncio.sleep(0.5)
    raise TransportError(f"cannot reach {client.server}: {reason}")


async def _await_server(client: Client) -> None:
    """A candidate outwaits an outage: exiting would earn it minutes of the kubelet's back-off."""
    while True:
        try:
            return _check_version(await _server_version(client))
        except TransportError as error:
            log.warning("%s", error)


def _check_version(reply: bytes) -> None:
    """As for the Go binary, the server may be one release ahead."""
    found = re.search(rb'"gitVersion":\s*"v(\d+\.\d+)', reply)
    if (release := found[1].decode() if found else "unknown") not in _SUITED_TO:
        log.warning("kcm behaves as Kubernetes 1.34, but the server's release is %s", release)


async def run(settings: Settings) -> None:
    async with assembled(settings) as (manager, client), AsyncExitStack() as stack:
        for warning in settings.warnings:
            log.warning("%s", warning)
        if settings.given.secure_port:
            await stack.enter_async_context(serving(manager, settings.given, _USER_AGENT))
        if settings.leader_election is not None:
            await _await_server(client)
        await manager.run(client, leader_election=settings.leader_election)
