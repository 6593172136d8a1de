"""The flags of the HTTPS port."""

import argparse
from ipaddress import IPv4Address, IPv6Address, ip_address

from kcm.flag_types import BOOLEAN, duration, number, optional_file, words
from kcm.serving.tls import is_suite

PORT = 10257
_VERSIONS = [f"VersionTLS1{minor}" for minor in range(4)]


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text) if text else None
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address") from None


def _suites(text: str) -> list[str]:
    for suite in words(text):
        if not is_suite(suite):
            raise argparse.ArgumentTypeError(f"{suite!r} is not the name of a cipher suite")
    return words(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("serving").add_argument
    add(
        "--secure-port",
        type=number(int, 0, 65535),
        metavar="N",
        help=f"0 is off (default: {PORT} if --bind-address is given, else off)",
    )
    add("--bind-address", type=_address, metavar="IP", help="default: every interface")
    add("--permit-port-sharing", **BOOLEAN, default=False, help="listen with SO_REUSEPORT")
    add("--cert-dir", type=optional_file, metavar="DIR", help="keeps a self-signed certificate")
    add("--tls-min-version", choices=["", *_VERSIONS], metavar="VersionTLS13", help="default: 1.2")
    add("--tls-cipher-suites", type=_suites, action="extend", metavar="LIST", help="for TLS 1.2")
    for flag, text in {
        "tls-cert-file": "default: a self-signed one",
        "tls-private-key-file": "its key",
        "client-ca-file": "the CA of callers' certificates (default: the cluster's)",
        "authentication-kubeconfig": "for having the API server review tokens",
        "authorization-kubeconfig": "for asking the API server what a caller may do",
    }.items():
        add(f"--{flag}", type=optional_file, metavar="FILE", help=text)
    add("--authentication-skip-lookup", **BOOLEAN, default=False, help="of the cluster's client CA")
    add("--authentication-tolerate-lookup-failure", **BOOLEAN, default=False, help="start anyway")
    add(
        "--authorization-always-allow-paths",
        type=words,
        action="extend",
        metavar="LIST",
        help="default: /healthz,/readyz,/livez",
    )
    for flag in (
        "authentication-token-webhook-cache-ttl",
        "authorization-webhook-cache-authorized-ttl",
        "authorization-webhook-cache-unauthorized-ttl",
    ):
        add(f"--{flag}", type=duration, default="10s", metavar="DURATION", help="default: 10s")


def settle(given: argparse.Namespace) -> None:
    """Fill in the defaults that depend on other flags. Raises ValueError."""
    if given.secure_port is None:
        given.secure_port = 0 if given.bind_address is None else PORT
    if given.authorization_always_allow_paths is None:
        given.authorization_always_allow_paths = ["/healthz", "/readyz", "/livez"]
    if bool(given.tls_cert_file) != bool(given.tls_private_key_file):
        raise ValueError("--tls-cert-file and --tls-private-key-file must be given together")
