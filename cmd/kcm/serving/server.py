"""The HTTPS port. It serves the library's routes and /configz, behind delegated authorization."""

import asyncio
import json
import logging
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path

from aiohttp import web

from kcm.group import Group
from kcm.metrics.health_checks import HealthChecks
from kcm.metrics.page import MetricsPage
from kcm.options import Options
from kcm.options.cipher_suites import is_of_tls_1_3, openssl_name
from kcm.options.process import CURVES
from kcm.serving import z_pages
from pyinformer import Client, SharedInformer
from pyinformer._async.side_loop import SideLoop
from pyinformer._async.task_host import TaskHost
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.client import ConfigError, KubernetesError, NotFound
from pyinformer.client.auth.in_cluster import has_service_account
from pyinformer.runtime.https.client_certificates import CONFIG_MAP, ClientCertificates
from pyinformer.runtime.https.port import guarded_port
from pyinformer.runtime.https.settings import HttpsSettings
from pyinformer.runtime.observe import routes
from pyinformer.runtime.serving import ServingError

log = logging.getLogger("pyinformer.kcm")

_NOT_SHOWN = "master", "nodes"
"""No page shows these flags: --master may hold a password, and only `kcm dev` has --nodes."""


def _routes(
    groups: Sequence[Group], options: Options, metrics: MetricsPage, home: asyncio.AbstractEventLoop
) -> list[web.RouteDef]:
    checks, managers = HealthChecks(groups, options.leader_elect), [g.manager for g in groups]

    async def explain(kind: str, name: str, namespace: str | None, cluster: str) -> object:
        return [
            entry
            for each in managers
            for entry in await each.explain(kind, name, namespace=namespace, cluster=cluster)
        ]

    shown = {flag: value for flag, value in options.by_flag().items() if flag not in _NOT_SHOWN}

    async def configz(_: web.Request) -> web.Response:
        return web.json_response({"kcm": shown}, dumps=partial(json.dumps, default=str))

    served = [
        # The health routes need no authentication, so only the log gives a failure's reasons.
        *routes.health_routes(home, checks.problems, managers[0].problems, show_reasons=False),
        routes.page_route("/metrics", metrics.render),
        routes.page_route("/metrics/slis", checks.render),
        routes.trace_route(home, explain, loopback_only=False),
        web.get("/configz", configz),
    ]
    return [*served, *z_pages.routes(groups[0], shown, [each.path for each in served])]


async def _follow_cluster(
    callers: ClientCertificates, client: Client, options: Options, host: TaskHost
) -> None:
    """Has `callers` know the cluster's CAs from now on."""
    try:
        callers.note(await client.get(ConfigMap, CONFIG_MAP, namespace="kube-system"))
    except KubernetesError as error:
        problem = f"cannot look up the cluster's client CA: {error}"
        is_needed = options.authentication_kubeconfig and not options.client_ca_file
        is_tolerated = options.authentication_tolerate_lookup_failure or isinstance(error, NotFound)
        if is_needed and not is_tolerated:
            raise ConfigError(problem) from None
        log.warning("%s", problem)
    named = {"metadata.name": CONFIG_MAP}
    informer = SharedInformer(client, ConfigMap, namespace="kube-system", field_selector=named)
    informer.add_handler(on_add=callers.note, on_update=lambda _, new: callers.note(new))
    host.spawn(informer.run, "following the cluster's CAs")


def _restrict(context: ssl.SSLContext, options: Options) -> None:
    if options.tls_min_version == "VersionTLS13":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if allowed := options.tls_curve_preferences:
        # Python can limit a context only to a single curve.
        context.set_ecdh_curve(next(name for curve, name in CURVES.items() if curve in allowed))
    # As in Go, the suites of TLS 1.3 cannot be chosen.
    if suites := [s for s in options.tls_cipher_suites or () if not is_of_tls_1_3(s)]:
        try:
            context.set_ciphers(":".join(map(openssl_name, suites)))
        except ssl.SSLError:
            raise ConfigError("none of --tls-cipher-suites is available") from None
    elif options.tls_cipher_suites:
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _settings(options: Options) -> HttpsSettings:
    flags = {each.name for each in fields(HttpsSettings)} - {"name", "restrict"}
    return HttpsSettings(
        name="kube-controller-manager",
        restrict=partial(_restrict, options=options),
        **{flag: getattr(options, flag) for flag in flags},
    )


@asynccontextmanager
async def serving(groups: Sequence[Group], options: Options, agent: str) -> AsyncIterator[None]:
    """The port has an event loop of its own, so a busy kcm does not fail its liveness probe."""
    server = _serving(groups, options, agent, asyncio.get_running_loop())
    async with SideLoop() as side, side.entered(server):
        yield


@asynccontextmanager
async def _serving(
    groups: Sequence[Group], options: Options, agent: str, home: asyncio.AbstractEventLoop
) -> AsyncIterator[None]:
    is_in_a_pod = await asyncio.to_thread(has_service_account)
    async with AsyncExitStack() as stack:

        async def connect(kubeconfig: Path | None) -> Client | None:
            # As in Go, a pod's service account stands in. An empty kubeconfig leads to it.
            if kubeconfig is None and (options.shadow or not is_in_a_pod):
                return None
            client = Client.connect(
                kubeconfig=kubeconfig or os.devnull,
                qps=200,
                burst=400,
                timeout=10,
                user_agent=agent,
            )
            return await stack.enter_async_context(client)

        authenticator = await connect(options.authentication_kubeconfig)
        authorizer = await connect(options.authorization_kubeconfig)
        metrics = await asyncio.to_thread(MetricsPage, groups, options)
        settings = _settings(options)
        callers = await asyncio.to_thread(ClientCertificates, settings)
        host = await stack.enter_async_context(TaskHost("the HTTPS port"))
        has_both_cas = options.client_ca_file and options.requestheader_client_ca_file
        if authenticator and not (has_both_cas or options.authentication_skip_lookup):
            await _follow_cluster(callers, authenticator, options, host)
        ip = options.bind_address
        server = guarded_port(
            "HTTPS",
            f"{'' if ip is None or ip.is_unspecified else ip}:{options.secure_port}",
            _routes(groups, options, metrics, home),
            settings,
            authenticator=authenticator,
            authorizer=authorizer,
            callers=callers,
        )
        try:
            log.info("serving HTTPS on %s", await stack.enter_async_context(server))
        except ServingError as error:
            raise ConfigError(str(error)) from None
        yield
