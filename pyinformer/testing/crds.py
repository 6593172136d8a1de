"""Putting CRDs on a test's API server."""

from functools import partial
from typing import Any

from pyinformer.api import CustomResource, Unstructured, find_condition
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.client import Client, KindNotServed, NotFound, ServerError, TooManyRequests
from pyinformer.runtime.crds.definitions import definitions
from pyinformer.testing.polling import eventually

_Kind = type[CustomResource[Any, Any]]


async def install_crds(
    client: Client, *crds: _Kind | CustomResourceDefinition, timeout: float = 60
) -> None:
    """Create or update CRDs, and wait until each of their versions is served.

    Classes of one group and kind are the versions of one CRD.
    """
    ready = [crd for crd in crds if isinstance(crd, CustomResourceDefinition)]
    ready += definitions(crd for crd in crds if not isinstance(crd, CustomResourceDefinition))
    for crd in ready:
        await client.apply(crd, field_manager="pyinformer-testing", force=True)
    # A list fails with a 500 for as long as the server calls a conversion webhook that has gone.
    not_yet = (KindNotServed, NotFound, ServerError, TooManyRequests)
    for crd in ready:
        await eventually(partial(_require_served, client, crd.name), timeout, ignoring=not_yet)


async def _require_served(client: Client, name: str) -> None:
    crd = await client.get(CustomResourceDefinition, name)
    accepted = find_condition(crd.status.conditions, "NamesAccepted")
    if accepted and accepted.status == "False":
        raise ValueError(f"the server refuses the names of the CRD {name}: {accepted.message}")
    listed = {
        (found.resource_type.api_version, found.resource_type.kind)
        for found in (await client.discover()).kinds
    }
    for version in crd.spec.versions:
        if version.served:
            wanted = f"{crd.spec.group}/{version.name}", crd.spec.names.kind
            if wanted not in listed:
                raise AssertionError(f"discovery does not list {name} in version {version.name}")
            await client.list(Unstructured.of(*wanted))
