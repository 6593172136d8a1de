"""`HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, with the meaning that they have to client-go."""

import os
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

_HOST_AND_PORT = re.compile(r"\[([^\[\]]*)\]:([^:]*)|([^:]*):([^:]*)")
# Kubernetes reads the numbers of a CIDR as decimal even when they start with a zero.
_LEADING_ZEROS = re.compile(r"\b0+(?=\d)")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _matches(entry: str, host: str, port: int | None) -> bool:
    """Whether one entry of `NO_PROXY` covers this host and port."""
    address = _ip(host)
    if entry == "*":
        return True
    if re.fullmatch(r".+/\d+", entry):
        with suppress(ValueError):
            network = ip_network(_LEADING_ZEROS.sub("", entry), strict=False)
            return address is not None and address in network
    if parts := _HOST_AND_PORT.fullmatch(entry):
        entry, only_port = parts[1] or parts[3] or "", parts[2] or parts[4]
        if only_port and only_port != str(port):
            return False
    if address is not None:
        return address == _ip(entry)
    subdomains_only = entry.startswith((".", "*."))
    domain = entry.partition(".")[2] if subdomains_only else entry
    if not domain.isascii():
        with suppress(ValueError):
            domain = URL.build(host=domain).raw_host or domain
    return bool(entry) and (host.endswith(f".{domain}") or (host == domain and not subdomains_only))


def proxy_from_environment(server: URL) -> str | None:
    """The URL of the proxy for `server`, or None to connect directly, as loopback always does."""
    host = server.raw_host or ""
    address = _ip(host)
    if host == "localhost" or (address is not None and address.is_loopback):
        return None
    if server.scheme == "http" and os.environ.get("REQUEST_METHOD"):
        return None  # Under CGI, a request's Proxy header sets HTTP_PROXY.
    entries = _variable("no_proxy").lower().split(",")
    if any(_matches(entry.strip(), host, server.port) for entry in entries):
        return None
    proxy = _variable(f"{server.scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None
