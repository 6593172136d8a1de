"""Asking the server which kinds it serves."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from pyinformer.api import DecodeError, Resource, ResourceType
from pyinformer.api.meta.v1 import APIResourceList, Status
from pyinformer.client.errors import KindNotServed, KubernetesError, NotFound
from pyinformer.client.http.transport import JSON, Transport
from pyinformer.client.paths import group_path, one_namespace

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@dataclass(frozen=True, slots=True)
class ServedKind:
    """A kind in one version. Of a resource's versions, exactly one is `preferred`."""

    resource_type: ResourceType
    verbs: frozenset[str]
    subresources: frozenset[str]
    short_names: tuple[str, ...]
    preferred: bool


@dataclass(frozen=True, slots=True)
class Discovery:
    """What the server serves. `failed` names the group versions that it could not ask."""

    kinds: tuple[ServedKind, ...]
    failed: tuple[str, ...]


def _served_kinds(group: str, versions: list[Any]) -> Iterator[ServedKind]:
    seen = set()
    for version in versions:  # The versions come in order of preference.
        for resource in version.get("resources") or ():
            plural, kind = resource["resource"], (resource.get("responseKind") or {}).get("kind")
            if kind and version.get("freshness") != "Stale":
                namespaced = resource["scope"] == "Namespaced"
                yield ServedKind(
                    ResourceType(group, version["version"], kind, plural, namespaced),
                    frozenset(resource.get("verbs") or ()),
                    frozenset(sub["subresource"] for sub in resource.get("subresources") or ()),
                    tuple(resource.get("shortNames") or ()),
                    preferred=plural not in seen,
                )
                seen.add(plural)


async def discover(transport: Transport) -> Discovery:
    kinds: list[ServedKind] = []
    failed = []
    for root in "/api", "/apis":
        reply = await transport.request("GET", root, accept=f"{_AGGREGATED},{JSON}")
        try:
            document = msgspec.json.decode(reply, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise DecodeError(f"cannot read the discovery document at {root}: {error}") from None
        if document.get("kind") != "APIGroupDiscoveryList":
            raise KubernetesError("discovery needs a server of Kubernetes 1.30 or later")
        for entry in document.get("items") or ():
            group, versions = entry["metadata"].get("name", ""), entry.get("versions") or []
            kinds += _served_kinds(group, versions)
            stale = (v["version"] for v in versions if v.get("freshness") == "Stale")
            failed += [f"{group}/{version}".lstrip("/") for version in stale]
    return Discovery(tuple(kinds), tuple(failed))


def kind_named(word: str, discovery: Discovery) -> ResourceType:
    """Finds a kind by its plural, lower-case kind or short name, with an optional `.group`.

    As in kubectl, the first group in the server's order wins if several match.
    """
    known: dict[str, ResourceType] = {}
    for served in discovery.kinds:
        kind = served.resource_type
        if served.preferred and served.verbs >= {"list", "watch"}:
            for name in kind.plural or "", kind.kind.lower(), *served.short_names:
                known.setdefault(name, kind)
                known.setdefault(f"{name}.{kind.group}", kind)
    if word not in known:
        close = difflib.get_close_matches(word, known, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"the server has no kind {word!r} that can be watched{hint}")
    return known[word]


async def look_up(transport: Transport, kind: ResourceType) -> ResourceType:
    """Asks the server for the kind's plural and scope. Raises `KindNotServed`."""
    try:
        listing = APIResourceList.from_json(await transport.request("GET", group_path(kind)))
    except NotFound:
        listing = APIResourceList()
    for resource in listing.resources:
        if resource.kind == kind.kind and "/" not in resource.name:
            return replace(kind, plural=resource.name, namespaced=resource.namespaced)
    message = f"the server does not serve {kind}; is its CRD installed?"
    raise KindNotServed(Status(code=404, reason="NotFound", message=message))


async def locate(
    transport: Transport, cls: type[Resource], namespace: str | None, *, everywhere: bool = False
) -> tuple[ResourceType, str]:
    """The kind with its plural and scope, and the namespace that its URL has, if any."""
    if not hasattr(cls, "resource_type"):
        raise TypeError(f"{cls!r} is not a kind; use a class like Pod, or Unstructured.of()")
    if namespace is not None and not isinstance(namespace, str):
        one_namespace(namespace)
    kind, known = cls.resource_type, transport.kinds
    if kind.plural is None or kind.namespaced is None:
        kind = known.get(kind) or known.setdefault(kind, await look_up(transport, kind))
    if not kind.namespaced:
        return kind, ""
    return kind, namespace or ("" if everywhere else default_namespace(transport, kind))


def default_namespace(transport: Transport, kind: ResourceType) -> str:
    if transport.hooks.needs_namespace:
        raise ValueError(
            f"this request for a {kind.kind} names no namespace; give namespace= to the call "
            "or the object's metadata, or namespace=ctx.client.namespace for the operator's own"
        )
    return transport.connections.endpoint.namespace
