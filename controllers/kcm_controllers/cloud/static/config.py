"""Parses and validates the static provider's `--cloud-config` file."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, field

from kcm_controllers.cloud.provider import CloudError
from kcm_controllers.common.files import read_yaml, refuse_repeats
from pyinformer.api import Selector

Address = IPv4Address | IPv6Address


class Host:
    """One IP address. It has its own class so that msgspec passes the text to `_parse`."""

    def __init__(self, text: str) -> None:
        self.address = ip_address(text)


class Span:
    """A range of addresses, written as `first-last`, as a CIDR, or as one address."""

    def __init__(self, text: str) -> None:
        first, dash, last = text.partition("-")
        self.first: Address = ip_address(first.strip()) if dash else ip_network(text)[0]
        self.last: Address = ip_address(last.strip()) if dash else ip_network(text)[-1]
        if self.first.version != self.last.version or int(self.first) > int(self.last):
            raise ValueError(f"{text!r} does not run from an address to a later one")

    def __contains__(self, address: Address) -> bool:
        same_family = address.version == self.first.version
        return same_family and int(self.first) <= int(address) <= int(self.last)


class _Section(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class MachineEntry(_Section, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?\Z")]
    internal_ips: list[Host] = field(default=[], name="internalIPs")
    external_ips: list[Host] = field(default=[], name="externalIPs")
    instance_type: str = ""
    zone: str = ""
    region: str = ""
    labels: dict[str, str] = {}
    shut_down: bool = False

    def __post_init__(self) -> None:
        Selector(self.labels)  # This raises if a label is invalid.
        Selector({"instanceType": self.instance_type, "zone": self.zone, "region": self.region})


class LoadBalancerSettings(_Section, frozen=True):
    pool: Annotated[list[Span], Meta(min_length=1)]


class RouteSettings(_Section, frozen=True):
    table: Annotated[int, Meta(ge=1, lt=2**32)] = 254
    # Protocols 0 to 4 mark the kernel's and the administrator's routes, which kcm must not claim.
    protocol: Annotated[int, Meta(ge=5, le=255)] = 77


class Config(_Section, frozen=True):
    machines: list[MachineEntry] = field(default=[])
    load_balancers: LoadBalancerSettings | None = None
    routes: RouteSettings | None = None

    def __post_init__(self) -> None:
        if not self.machines and (self.routes or not self.load_balancers):
            raise ValueError("it lists no machines")
        refuse_repeats((machine.name for machine in self.machines), "the machine")
        internal = [host.address for each in self.machines for host in each.internal_ips]
        refuse_repeats(internal, "the address")
        external = [host.address for each in self.machines for host in each.external_ips]
        for address in [*internal, *external]:
            if self.load_balancers and any(address in span for span in self.load_balancers.pool):
                raise ValueError(f"the pool holds {address}, which is a machine's")


def _parse(kind: type, text: object) -> object:
    return kind(str(text))


def read(file: Path) -> Config:
    try:
        return msgspec.convert(read_yaml(file), Config, strict=False, dec_hook=_parse)
    except OSError as error:
        raise CloudError(f"cannot read the cloud config {file}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise CloudError(f"the cloud config {file} is wrong: {error}") from None
