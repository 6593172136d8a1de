"""Opening the port."""

import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
from aiohttp import web

from pyinformer._async.own_threads import in_own_thread
from pyinformer._async.task_host import TaskHost
from pyinformer.client import Client, ConfigError
from pyinformer.runtime.https.client_certificates import ClientCertificates
from pyinformer.runtime.https.delegation import DelegatedAuth
from pyinformer.runtime.https.settings import HttpsSettings
from pyinformer.runtime.https.tls import PortTls
from pyinformer.runtime.listening import listening

_SHUTDOWN_SECONDS = 1


@asynccontextmanager
async def _scratch_directory() -> AsyncIterator[Path]:
    try:
        directory = await in_own_thread(tempfile.TemporaryDirectory, prefix="pyinformer-")
    except OSError as error:
        raise ConfigError(f"cannot keep a self-signed certificate: {error}") from None
    try:
        yield Path(directory.name)
    finally:
        with anyio.CancelScope(shield=True):
            await in_own_thread(directory.cleanup)


@asynccontextmanager
async def guarded_port(
    what: str,
    address: str,
    routes: Iterable[web.RouteDef],
    settings: HttpsSettings,
    *,
    authenticator: Client | None,
    authorizer: Client | None,
    callers: ClientCertificates | None = None,
) -> AsyncIterator[str]:
    """Gives the bound address. The clients must belong to this loop, and make the reviews.

    `callers` is for one who keeps it informed of the cluster's CAs. Raises `ConfigError` for a
    certificate that cannot be used, and `ServingError` for an address.
    """
    async with AsyncExitStack() as stack:
        callers = callers or await in_own_thread(ClientCertificates, settings)
        scratch = None
        if not (settings.tls_cert_file or settings.cert_dir):
            scratch = await stack.enter_async_context(_scratch_directory())
        tls = await in_own_thread(PortTls, settings, callers, scratch)
        host = await stack.enter_async_context(TaskHost(f"the port of {what}"))
        host.spawn(tls.follow, "following the certificates")
        async with listening(
            what,
            address,
            routes,
            _SHUTDOWN_SECONDS,
            tls.context,
            middlewares=[DelegatedAuth(settings, callers, authenticator, authorizer).guard],
            reuse_port=settings.permit_port_sharing,
        ) as bound:
            yield bound


def metrics_port(
    address: str, certificates: Path | None, route: web.RouteDef, client: Client
) -> AbstractAsyncContextManager[str]:
    """A manager's port knows its callers by their tokens alone, so it needs none of their CAs."""
    # Anyone who reaches the port can cause a review.
    client = client.derive(qps=50, burst=100)
    settings = HttpsSettings(
        name="metrics",
        tls_cert_file=certificates and certificates / "tls.crt",
        tls_private_key_file=certificates and certificates / "tls.key",
    )
    return guarded_port(
        "metrics", address, [route], settings, authenticator=client, authorizer=client
    )
