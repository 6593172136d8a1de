"""Where the API server is, and how to set up TLS with it."""

import hashlib
import ipaddress
import ssl
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from pyinformer.client.errors import ConfigError


def _address(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        return None


def _url(text: str, whose: str) -> URL:
    try:
        return URL(text)
    except ValueError:  # Its message may quote a password.
        raise ConfigError(f"the {whose}'s address is not a URL") from None


def _proxy_from_environment(server: URL) -> str | None:
    """As in kubectl, loopback is never proxied and NO_PROXY may hold CIDRs."""
    proxies, host = urllib.request.getproxies_environment(), server.host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return None
    if urllib.request.proxy_bypass(server.host_port_subcomponent or host):
        return None
    exempt = filter(None, map(_address, proxies.get("no", "").split(",")))
    if address and any(address.network_address in network for network in exempt):
        return None
    proxy = proxies.get(server.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


@dataclass
class Endpoint:
    server: str
    ca_file: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    proxy_headers: dict[str, str] | None = field(default=None, repr=False)
    namespace: str = "default"
    _contexts: dict[bytes, ssl.SSLContext] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        url = _url(self.server, "server")
        if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
            raise ConfigError("the server's address must have the form https://host:port")
        self.server = str(url).rstrip("/")
        self.proxy = self.proxy or _proxy_from_environment(url)
        if self.proxy and _url(self.proxy, "proxy").scheme not in ("http", "https"):
            raise ConfigError("only http:// and https:// proxies are supported")

    def tls(self, cert_file: str | None = None, key_file: str | None = None) -> ssl.SSLContext:
        """Reads files, so call it in a thread.

        The same contents give the same context. aiohttp pools connections by context, so a
        rotated certificate gets new connections and two identities never share one.
        """
        files = [name for name in (self.ca_file, cert_file, key_file) if name]
        try:
            digest = hashlib.sha256(b"\0".join(Path(name).read_bytes() for name in files)).digest()
            context = self._contexts.pop(digest, None) or self._new_context(cert_file, key_file)
        except OSError as error:
            raise ConfigError(f"cannot load the TLS files {', '.join(files)}: {error}") from None
        self._contexts[digest] = context
        for stale in list(self._contexts)[:-4]:
            self._contexts.pop(stale, None)
        return context

    def _new_context(self, cert_file: str | None, key_file: str | None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        # Python 3.13 insists on key identifiers, which the CAs of older clusters lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")
        return context
