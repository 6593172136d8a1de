"""What Endpoints and EndpointSlices list, as plain values that are cheap to make and compare."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from typing import Any, NamedTuple

from pyinformer.api.core.v1 import ObjectReference

_DOTTED = re.compile(r"\.".join([r"0*([0-9]{1,3})"] * 4))

Wire = Mapping[str, Any]
"""Stored endpoints are read from JSON, since the models of them all would stay in the caches."""


class Port(NamedTuple):
    name: str
    number: int
    protocol: str
    app_protocol: str = ""

    @classmethod
    def of(cls, port: Wire) -> "Port":
        get = port.get
        return cls(get("name", ""), get("port", 0), get("protocol", ""), get("appProtocol", ""))


Ports = tuple[Port, ...]
"""Always sorted, so that it can be a key."""


_REFERENCE = "kind", "namespace", "name", "uid", "apiVersion", "fieldPath", "resourceVersion"


@dataclass(slots=True, unsafe_hash=True)
class Target:
    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str = ""
    field_path: str = ""
    resource_version: str = field(default="", compare=False)

    @classmethod
    def of(cls, to: Wire | None) -> "Target | None":
        return None if to is None else cls(*[to.get(name, "") for name in _REFERENCE])

    def reference(self) -> ObjectReference:
        return ObjectReference(
            kind=self.kind or None,
            namespace=self.namespace or None,
            name=self.name or None,
            uid=self.uid or None,
            api_version=self.api_version or None,
            field_path=self.field_path or None,
            resource_version=self.resource_version or None,
        )


class Member(NamedTuple):
    """One address of a Service. Endpoints have only the first five fields."""

    ip: str
    ready: bool | None
    target: Target | None = None
    hostname: str | None = None
    node: str | None = None
    zone: str | None = None
    serving: bool | None = None
    terminating: bool | None = None
    for_zones: tuple[str, ...] = ()
    for_nodes: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, ...]:
        """Pods on a host's network share an address, so that alone will not do."""
        target = (self.target.namespace, self.target.name) if self.target else ()
        return self.ip, self.hostname or "", *target

    def without_hints(self) -> "Member":
        if not self.for_zones and not self.for_nodes:
            return self
        return self._replace(for_zones=(), for_nodes=())


def canonical_ip(text: str) -> str | None:
    """The server still accepts leading zeros and IPv4 within IPv6, but not in a slice."""
    if dotted := _DOTTED.fullmatch(text):
        return ".".join(dotted.groups()) if max(map(int, dotted.groups())) < 256 else None
    try:
        address = IPv6Address(text)
    except ValueError:
        return None
    return None if address.scope_id else str(address.ipv4_mapped or address)


def family_of(ip: str) -> str:
    return "IPv6" if ":" in ip else "IPv4"
