"""Building a manager with the chosen controllers from the settings, and running it."""

import asyncio
import logging
import os
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import anyio

from kcm import service_accounts
from kcm.catalogue.entry import OWN_IDENTITY, Entry, Part
from kcm.group import Group
from kcm.options import Options
from kcm.releases import skew
from kcm.roster import Roster
from kcm.served_apis import ServedApis
from kcm.serving.server import serving
from kcm.settings import Settings
from kcm.shadow.shadow import Shadow
from pyinformer import Client, Controller, Manager
from pyinformer.client import (
    ConfigError,
    Forbidden,
    ServerError,
    TooManyRequests,
    TransportError,
)
from pyinformer.runtime import LeaderElection, TaskContext

log = logging.getLogger("pyinformer.kcm")

# The server takes a write's field manager from what comes before the first slash. With the Go
# binary's name there, objects do not change hands when one manager takes over from the other.
_USER_AGENT = f"kube-controller-manager/kcm-{version('pyinformer')}"
_SERVER_TIMEOUT = 10
_MIN_RESYNC_SECONDS = 1


@asynccontextmanager
async def assembled(settings: Settings) -> AsyncIterator[tuple[Manager, Client]]:
    """A manager with the chosen controllers, and the client for its caches."""
    async with _prepared(settings) as (groups, client, add_controllers):
        await add_controllers()
        yield groups[0].manager, client


def _has_default_kubeconfig() -> bool:
    # In a pod, the user may have no home directory, or no right to enter it.
    with suppress(RuntimeError, OSError):
        return bool(os.environ.get("KUBECONFIG")) or Path("~/.kube/config").expanduser().exists()
    return False


def _client(options: Options) -> Client:
    """A client that is yet to be opened. This looks for a file, so call it in a thread."""
    kubeconfig, server = options.kubeconfig, options.master or None
    if server and "://" not in server:
        server = f"http://{server}"  # This is how client-go reads it.
    if server and not kubeconfig and not _has_default_kubeconfig():
        kubeconfig = Path(os.devnull)  # As in Go, an address is enough.
    return Client.connect(
        kubeconfig=kubeconfig,
        server=server,
        qps=options.kube_api_qps if options.kube_api_qps > 0 else None,
        burst=options.kube_api_burst,
        user_agent=_USER_AGENT,
    )


@asynccontextmanager
async def _prepared(
    settings: Settings,
) -> AsyncIterator[tuple[list[Group], Client, Callable[[], Awaitable[None]]]]:
    """Empty groups, their client, and a function that adds the controllers to them.

    Only that function needs the server, so a wrong flag is reported without waiting for one.
    Running the first group's manager runs the other too.
    """
    options = settings.options
    async with await asyncio.to_thread(_client, options) as connected:
        shadow = Shadow(connected, options.shadow_patience) if options.shadow else None
        client = shadow.client if shadow else connected
        version_reply = None if settings.leader_election else await _server_version(client)
        options = replace(options, root_ca_file=options.root_ca_file or client.ca_file)
        resync = random.uniform(1, 2) * options.min_resync_period
        new_manager = partial(
            Manager,
            "kcm",
            resync=max(resync, _MIN_RESYNC_SECONDS) if resync else None,
            around=shadow.pending.around if shadow else None,
            report_errors=False,
            shutdown_timeout=options.controller_shutdown_timeout,
        )
        groups = [main := Group(new_manager(gc_freeze=True))]
        if shadow:
            shadow.add_to(main.manager)
        if settings.migration is not None:
            groups.append(Group(new_manager()))
            migrate = partial(_migrate, groups[1].manager, client, settings.migration)
            main.manager.task(name="leader-migration")(migrate)
        roster = Roster([*settings.controllers, *settings.migrated], options)

        async def add_controllers() -> None:
            server = skew.release_in(version_reply or await _await_server(client))
            main.features = skew.features_for(server, options)
            # These requests have a rate limit of their own, which leaves the burst to the caches.
            apis = ServedApis(partial(_get_patiently, client.derive()))
            for entry, parts in (await roster.for_server(main.features, apis)).items():
                group = groups[1] if entry in settings.migrated else main
                _add(group.manager, entry, parts, options, client)
                group.entries.append(entry)
                if shadow:
                    shadow.pending.aliases |= {part.name: entry.alias for part in parts}

        yield groups, client, add_controllers


async def _migrate(
    manager: Manager, client: Client, election: LeaderElection, _: TaskContext
) -> None:
    """This is a task of the main Lease's holder, so the two Leases never go to different copies."""
    await manager.run(client, leader_election=election)


def _add(
    manager: Manager, entry: Entry, parts: Sequence[Part], options: Options, client: Client
) -> None:
    agent = f"{_USER_AGENT} {parts[0].name}"
    if options.use_service_account_credentials and entry.account != OWN_IDENTITY:
        own = service_accounts.client_for(client, entry.account or parts[0].name, agent)
    else:
        own = client.derive(user_agent=agent)
    if options.kube_api_qps > 0:
        qps, burst = entry.rate_factors
        own = own.derive(qps=qps * options.kube_api_qps, burst=burst * options.kube_api_burst)
    workers = options.workers_of(entry.alias)
    for part in parts:
        if entry.separate_rate_limits:
            own = own.derive()
        try:
            count = workers if isinstance(part, Controller) else None
            manager.add(part, client=own, workers=count)
        except ValueError:
            raise ConfigError(f"{entry.name} uses the name {part.name!r}, which is taken") from None


async def _get_patiently(client: Client, path: str) -> bytes:
    """Retries for a few seconds, since the server may be starting at the same time as kcm."""
    reason = f"no answer in {_SERVER_TIMEOUT} s"
    with anyio.move_on_after(_SERVER_TIMEOUT):
        while True:
            try:
                return await client.request("GET", path)
            # Until it has read the roles, a server that is starting refuses everyone.
            except (TransportError, ServerError, TooManyRequests, Forbidden) as error:
                reason = str(error)
            await asyncio.sleep(0.5)
    raise TransportError(f"cannot reach {client.server}: {reason}")


async def _server_version(client: Client) -> bytes:
    # A new server fails this until it has made the controllers' roles.
    await _get_patiently(client, "/healthz")
    return await _get_patiently(client, "/version")


async def _await_server(client: Client) -> bytes:
    """Waits without limit, since exiting would cost minutes of the kubelet's restart backoff."""
    while True:
        try:
            return await _server_version(client)
        except TransportError as error:
            log.warning("%s", error)


async def run(settings: Settings) -> None:
    async with _prepared(settings) as (groups, client, add_controllers), AsyncExitStack() as stack:
        for warning in settings.warnings:
            log.warning("%s", warning)
        if settings.options.secure_port:
            await stack.enter_async_context(serving(groups, settings.options, _USER_AGENT))
        await add_controllers()
        await groups[0].manager.run(client, leader_election=settings.leader_election)
