"""Having the real API server refuse requests in one `Sandbox`."""

from contextlib import asynccontextmanager

from pyinformer.api.admissionregistration.v1 import (
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
)
from pyinformer.client import Forbidden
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


@asynccontextmanager
async def refusing(sandbox, operation, kind, probe, subresource=None, unless="false"):
    """Refuse `operation` on `kind` during the block, `unless` that CEL expression is true.

    `probe` makes a dry run of such a request.
    """
    client, metadata = sandbox.client, {"name": sandbox.name}
    rule = {
        "operations": [operation],
        "apiGroups": [kind.resource_type.group],
        "apiVersions": ["*"],
        "resources": ["/".join(filter(None, [kind.resource_type.plural, subresource]))],
    }
    here = {"matchLabels": {"kubernetes.io/metadata.name": sandbox.name}}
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
