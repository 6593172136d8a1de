"""An admission webhook on loopback that keeps the API server waiting."""

import asyncio
import ssl
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from pyinformer.api.admissionregistration.v1 import (
    ValidatingWebhookConfiguration,
    WebhookClientConfig,
)
from pyinformer.client import Client
from pyinformer.runtime.listening import listening
from pyinformer.testing.control_plane.pki import Authority
from pyinformer.testing.webhooks import registered


@dataclass
class SlowWebhook:
    delay: float
    """The seconds before a request is allowed. With `math.inf`, no answer ever comes."""
    calls: int = 0
    waiting: int = 0
    most_waiting: int = 0

    async def review(self, request: web.Request) -> web.Response:
        review = await request.json()
        self.calls += 1
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            await asyncio.sleep(min(self.delay, 3600))
        finally:
            self.waiting -= 1
        verdict = {"uid": review.pop("request")["uid"], "allowed": True}
        return web.json_response({**review, "response": verdict})


def _certificates() -> tuple[ssl.SSLContext, bytes]:
    with TemporaryDirectory() as directory:
        authority = Authority(Path(directory), "ca")
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(*authority.issue("tls", "webhook"))
        return tls, authority.certificate.read_bytes()


@asynccontextmanager
async def slow_webhook(
    client: Client,
    operations: Sequence[str],
    resources: Sequence[str],
    delay: float,
    *,
    namespace: str | None = None,
    timeout: int = 30,
    failure_policy: str = "Ignore",
) -> AsyncIterator[SlowWebhook]:
    """Registers a webhook that delays these operations on these resources during the block."""
    webhook = SlowWebhook(delay)
    tls, ca_bundle = await asyncio.to_thread(_certificates)
    async with AsyncExitStack() as stack:
        routes = [web.post("/review", webhook.review)]
        server = listening("a slow webhook", "127.0.0.1:0", routes, 0.01, tls)
        address = await stack.enter_async_context(server)

        def reach(path: str) -> WebhookClientConfig:
            return WebhookClientConfig(url=f"https://{address}{path}", ca_bundle=ca_bundle)

        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}
        labels = {"kubernetes.io/metadata.name": namespace} if namespace else {}
        hook = {
            "name": "slow.pyinformer.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": reach("/review"),
            "failurePolicy": failure_policy,
            "timeoutSeconds": timeout,
            "namespaceSelector": {"matchLabels": labels},
            "rules": [{**rule, "operations": operations, "scope": "Namespaced"}],
        }
        configuration = ValidatingWebhookConfiguration.from_dict(
            {"metadata": {"name": f"slow-{uuid.uuid4().hex[:10]}"}, "webhooks": [hook]}
        )
        await stack.enter_async_context(registered(client, configuration, reach("/absent")))
        yield webhook
