"""Reading a CIDR as Kubernetes does."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network

_LEADING_ZEROS = re.compile(r"\b0+(?=\d)")


def parse_cidr(text: str) -> IPv4Network | IPv6Network:
    """Kubernetes takes leading zeros and reads them as decimal, but `ipaddress` rejects them."""
    return ip_network(_LEADING_ZEROS.sub("", text), strict=False)
