"""The addresses and ports of Endpoints and EndpointSlices, as values that are cheap to compare."""

import re
from collections.abc import Mapping
from ipaddress import IPv6Address
from typing import Any, NamedTuple

_DOTTED = re.compile(r"\.".join([r"0*([0-9]{1,3})"] * 4))

Json = Mapping[str, Any]
"""Stored endpoints are read as JSON, because decoded models would stay in the cache."""


class Port(NamedTuple):
    name: str
    number: int
    protocol: str
    app_protocol: str = ""

    @classmethod
    def of(cls, port: Json) -> "Port":
        get = port.get
        return cls(get("name", ""), get("port", 0), get("protocol", ""), get("appProtocol", ""))


Ports = tuple[Port, ...]
"""The ports are always sorted, so that the tuple can be a dictionary key."""


_REFERENCE = "kind", "namespace", "name", "uid", "apiVersion", "fieldPath", "resourceVersion"


class _AnyVersion(str):
    """A resourceVersion that equals every other, the empty one included."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str)

    def __hash__(self) -> int:
        return hash("")


class TargetRef(NamedTuple):
    """An address's `targetRef`. Comparisons ignore its resourceVersion."""

    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str = ""
    field_path: str = ""
    resource_version: str = ""

    @classmethod
    def of(cls, to: Json | None) -> "TargetRef | None":
        if to is None:
            return None
        *others, version = [to.get(name, "") for name in _REFERENCE]
        return cls._make([*others, version and _AnyVersion(version)])

    def to_dict(self) -> dict[str, str]:
        return {name: str(value) for name, value in zip(_REFERENCE, self, strict=True) if value}


class Address(NamedTuple):
    """One endpoint of a Service. An Endpoints object stores only the first five fields."""

    ip: str
    ready: bool | None
    target: TargetRef | None = None
    hostname: str | None = None
    node: str | None = None
    zone: str | None = None
    serving: bool | None = None
    terminating: bool | None = None
    for_zones: tuple[str, ...] = ()
    for_nodes: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, ...]:
        """Identifies the endpoint across syncs.

        The IP is not enough: hostNetwork pods share one.
        """
        if (target := self.target) is None:
            return self.ip, self.hostname or ""
        return self.ip, self.hostname or "", target.namespace, target.name

    def without_hints(self) -> "Address":
        if not self.for_zones and not self.for_nodes:
            return self
        return self._replace(for_zones=(), for_nodes=())


def canonical_ip(text: str) -> str | None:
    """Returns the IP in canonical form, or None if it is invalid.

    The server accepts leading zeros and IPv4-mapped IPv6 in Endpoints, but not in a slice.
    """
    if dotted := _DOTTED.fullmatch(text):
        return ".".join(dotted.groups()) if max(map(int, dotted.groups())) < 256 else None
    try:
        address = IPv6Address(text)
    except ValueError:
        return None
    return None if address.scope_id else str(address.ipv4_mapped or address)


def family_of(ip: str) -> str:
    return "IPv6" if ":" in ip else "IPv4"
