"""Having the real API server refuse requests in one `Sandbox`."""

import asyncio
import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from pyinformer.api.admissionregistration.v1 import (
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
    ValidatingWebhookConfiguration,
    WebhookClientConfig,
)
from pyinformer.client import Forbidden
from pyinformer.runtime.listening import listening
from pyinformer.testing.webhooks import registered
from waiting import eventually


async def until_forbidden(probe):
    """Admission reads from caches, so a change takes hold a moment after it is written."""

    async def is_refused():
        try:
            await probe()
        except Forbidden:
            return True
        return False

    await eventually(is_refused)


def denial(sandbox):
    """What the server says after "is forbidden: " while `refusing`."""
    name = sandbox.name
    return f"ValidatingAdmissionPolicy '{name}' with binding '{name}' denied request: not now"


def _rule(operation, kind, subresource=None):
    return {
        "operations": [operation],
        "apiGroups": [kind.resource_type.group],
        "apiVersions": ["*"],
        "resources": ["/".join(filter(None, [kind.resource_type.plural, subresource]))],
    }


def _only(sandbox):
    return {"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}}


@asynccontextmanager
async def refusing(sandbox, operation, kind, probe, subresource=None, unless="false"):
    """Refuse `operation` on `kind` during the block, `unless` that CEL expression is true.

    `probe` makes a dry run of such a request.
    """
    client, metadata = sandbox.client, {"name": sandbox.name}
    rule, here = _rule(operation, kind, subresource), _only(sandbox)
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": unless, "message": "not now", "reason": "Forbidden"}],
    }
    binding = {"policyName": sandbox.name, "validationActions": ["Deny"]}
    parts = {ValidatingAdmissionPolicy: policy, ValidatingAdmissionPolicyBinding: binding}
    for part, spec in parts.items():
        await client.create(part.from_dict({"metadata": metadata, "spec": spec}))
    try:
        await until_forbidden(probe)
        yield
    finally:
        for part in parts:
            await client.delete(part, sandbox.name)


@asynccontextmanager
async def conflicting(sandbox, plane, operation, *kinds):
    """A webhook refuses `operation` on `kinds` with 409, which no policy can, during the block.

    Gives the list of the names that it has refused so far.
    """
    refused = []

    async def review(request):
        body = await request.json()
        asked = body.pop("request")
        refused.append(asked["name"])
        details = {"name": asked["name"]}
        status = {"code": 409, "reason": "Conflict", "message": "not now", "details": details}
        verdict = {"uid": asked["uid"], "allowed": False, "status": status}
        return web.json_response({**body, "response": verdict})

    def load_keys():
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(plane.directory / "apiserver.crt", plane.directory / "apiserver.key")
        return tls, plane.ca_file.read_bytes()

    tls, ca_bundle = await asyncio.to_thread(load_keys)
    routes = [web.post("/review", review)]
    async with listening("a webhook", "127.0.0.1:0", routes, 0.01, tls) as address:

        def reach(path):
            return WebhookClientConfig(url=f"https://{address}{path}", ca_bundle=ca_bundle)

        hook = {
            "name": "conflict.pyinformer.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": reach("/review"),
            "namespaceSelector": _only(sandbox),
            "rules": [_rule(operation, kind) for kind in kinds],
        }
        manifest = {"metadata": {"name": sandbox.name}, "webhooks": [hook]}
        configuration = ValidatingWebhookConfiguration.from_dict(manifest)
        async with registered(sandbox.client, configuration, reach("/absent")):
            yield refused
