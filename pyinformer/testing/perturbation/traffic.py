"""The operator's requests, as they pass through its proxy: noted, narrowed and meddled with."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp import web

from pyinformer.api import ResourceType
from pyinformer.testing.faults.proxy import FaultProxy, ProxiedRequest, hang
from pyinformer.testing.perturbation.activity import Activity
from pyinformer.testing.perturbation.cluster import Cluster
from pyinformer.testing.perturbation.objects import Kind, decode

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status$|finalize$)))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>.+))?)?"
)
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_REVIEWS = "authentication.k8s.io", "authorization.k8s.io"


@dataclass(eq=False)
class Write:
    verb: str
    resource: ResourceType
    namespace: str
    """A Namespace counts as being in itself."""
    name: str
    """It ends in `*` if the server generates the rest, and is that alone for a collection."""
    subresource: str
    status: int = 0
    has_effect: bool = False

    @property
    def kind(self) -> Kind:
        return Kind(self.resource.group, self.resource.kind)

    def __str__(self) -> str:
        part = f" ({self.subresource})" if self.subresource else ""
        return f"{self.verb} {self.kind.name} {self.name}{part}"


Forward = Callable[[], Awaitable[web.StreamResponse]]
Meddler = Callable[[Write, ProxiedRequest, Forward], Awaitable[web.StreamResponse]]


def is_plumbing(kind: Kind, namespace: str, own_namespace: str) -> bool:
    """Events, reviews, leader election and controllers' accounts are no part of a result."""
    return (
        kind.name == "Event"
        or kind.group in _REVIEWS
        or (kind.name == "Lease" and namespace != own_namespace)
        or (kind.name == "ServiceAccount" and namespace == "kube-system")
    )


class Traffic:
    """The operator does not see the `hidden` namespaces, in which other runs take place."""

    def __init__(
        self,
        cluster: Cluster,
        proxy: FaultProxy,
        activity: Activity,
        namespace: str,
        hidden: Collection[str],
    ) -> None:
        self._cluster, self._activity = cluster, activity
        self._namespace, self._hidden = namespace, hidden
        self._versions: set[str] = set()
        self.proxy = proxy
        self.requests = 0
        self.writes: list[Write] = []
        self.watches = Counter[ResourceType]()
        self.leases: set[tuple[str, str]] = set()
        self.denials = Counter[str]()
        """These are the messages with which RBAC has refused requests."""
        self.meddler: Meddler | None = None
        self.is_cut_off = False
        """While this is set, no request reaches the server or gets an answer."""
        self.open = asyncio.Event()
        """While this is clear, new requests wait."""
        self.open.set()
        proxy.intercept(lambda _: True, self._handle, times=None)

    async def _handle(self, proxy: FaultProxy, request: ProxiedRequest) -> web.StreamResponse:
        await self.open.wait()
        found = _PATH.fullmatch(request.path)
        parts = found.groupdict("") if found else {}
        resource = await self._cluster.resource(parts["group"], parts["plural"]) if parts else None
        if self.is_cut_off:
            await hang(proxy, request)
        self.requests += 1
        if resource is None:
            return await self._noted(request, partial(proxy.forward, request))
        if request.method not in _VERBS:
            return await self._read(request, resource, not (parts["namespace"] or parts["name"]))
        write = _write_of(request, resource, parts)
        is_plumb = is_plumbing(write.kind, write.namespace, self._namespace)
        if is_plumb and write.kind.name == "Lease":
            self.leases.add((write.namespace, write.name))
        if is_plumb or write.subresource == "token" or "dryRun" in request.query:
            return await proxy.forward(request)
        forward: Forward = partial(self._write, write, request)
        if self.meddler is not None:
            forward = partial(self.meddler, write, request, forward)
        self.writes.append(write)
        response = await self._noted(request, forward)
        write.status = write.status or response.status
        return response

    async def _read(
        self, request: ProxiedRequest, resource: ResourceType, is_everywhere: bool
    ) -> web.StreamResponse:
        query = None
        if is_everywhere and self._hidden and (resource.namespaced or resource.kind == "Namespace"):
            field = "metadata.namespace" if resource.namespaced else "metadata.name"
            terms = [request.query.get("fieldSelector"), *(f"{field}!={n}" for n in self._hidden)]
            query = {"fieldSelector": ",".join(filter(None, terms))}
        forward = partial(self.proxy.forward, request, query=query)
        if not request.is_watch:
            return await (forward() if resource.kind == "Lease" else self._noted(request, forward))
        self.watches[resource] += 1
        try:
            return await forward()
        finally:
            self.watches[resource] -= 1

    async def _noted(self, request: ProxiedRequest, forward: Forward) -> web.StreamResponse:
        with self._activity.request(f"{request.method} {request.path}"):
            response = await forward()
        if response.status == 403 and b" cannot " in (body := _body_of(response)):
            self.denials[(decode(body) or {}).get("message", "")] += 1
        return response

    async def _write(self, write: Write, request: ProxiedRequest) -> web.StreamResponse:
        before = self._cluster.journal.revision
        response = await self.proxy.forward(request)
        write.status = response.status
        if response.status < 300:
            version = _metadata_in(_body_of(response)).get("resourceVersion", "")
            is_old = version in self._versions or (version.isdigit() and int(version) <= before)
            self._versions.add(version)
            is_new = not (is_old and version) or write.verb in ("create", "delete")
            is_collection = (write.verb, write.name) == ("delete", "*")
            write.has_effect = (is_new and not is_collection) or await self._deleted(write, before)
        return response

    async def _deleted(self, write: Write, after: int) -> bool:
        """A collection may be empty. The last finalizer's removal deletes, with no new version."""
        journal = self._cluster.journal
        with suppress(aiohttp.ClientError):  # etcd is down during a restore.
            await journal.catch_up()
        keys = journal.keys[write.kind]
        if write.name == "*":
            here = (key for (namespace, _), key in keys.items() if namespace == write.namespace)
            return any(journal.changed_at[key] > after for key in here)
        return journal.deleted_at.get(keys.get((write.namespace, write.name), ""), 0) > after

    def forget_versions(self) -> None:
        """After a restore, the server may give out the same versions again."""
        self._versions.clear()


def _body_of(response: web.StreamResponse) -> bytes:
    body = response.body if isinstance(response, web.Response) else None
    return body if isinstance(body, bytes) else b""


def _metadata_in(body: bytes) -> dict[str, str]:
    return dict((decode(body) or {}).get("metadata", {}))


def _write_of(request: ProxiedRequest, resource: ResourceType, parts: dict[str, str]) -> Write:
    verb, name = _VERBS[request.method], parts["name"]
    if "apply-patch" in request.headers.get("Content-Type", ""):
        verb = "apply"
    if not name:
        metadata = _metadata_in(request.body) if verb == "create" else {}
        name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
    namespace = name if (resource.group, resource.kind) == ("", "Namespace") else parts["namespace"]
    return Write(verb, resource, namespace, name, parts["subresource"])
