"""Asking the server which kinds it serves."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from pyinformer.api import DecodeError, ResourceType
from pyinformer.api.meta.v1 import APIResourceList, Status
from pyinformer.client.errors import KindNotServed, KubernetesError, NotFound
from pyinformer.client.http.transport import JSON, Transport
from pyinformer.client.paths import group_path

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


class Resolver:
    """Fills in the plural and scope of kinds that do not state them, and remembers the answer."""

    def __init__(self) -> None:
        self._known: dict[ResourceType, ResourceType] = {}

    def forget(self, kind: ResourceType) -> None:
        """Drops the kind, whose CRD may come back with another plural or scope."""
        self._known.pop(kind, None)

    def checking(self, kind: ResourceType) -> "_ForgetOnNotFound":
        """Returns a context manager that forgets `kind` if a request in it gets a 404 for its path.

        A 404 that names an object only means that the object is missing.
        """
        return _ForgetOnNotFound(self, kind)

    async def resolve(self, transport: Transport, kind: ResourceType) -> ResourceType:
        if known := self._known.get(kind):
            return known
        try:
            listing = APIResourceList.from_json(await transport.request("GET", group_path(kind)))
        except NotFound:
            listing = APIResourceList()
        for resource in listing.resources:
            if resource.kind == kind.kind and "/" not in resource.name:
                resolved = replace(kind, plural=resource.name, namespaced=resource.namespaced)
                self._known[kind] = resolved
                return resolved
        message = f"the server does not serve {kind}; is its CRD installed?"
        raise KindNotServed(Status(code=404, reason="NotFound", message=message))


class _ForgetOnNotFound(msgspec.Struct, gc=False):
    """Implements `Resolver.checking`. It wraps every request, and `contextmanager` is slower."""

    resolver: Resolver
    kind: ResourceType

    def __enter__(self) -> None:
        pass

    def __exit__(self, exc_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NotFound) and not (error.status.details and error.status.details.name):
            self.resolver.forget(self.kind)
