"""Where the API server is, and how to set up TLS with it."""

import hashlib
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from pyinformer.client.errors import ConfigError
from pyinformer.client.proxy_environment import proxy_from_environment

_MAX_CACHED_CONTEXTS = 4
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
# OpenSSL refuses some certificates that Go takes. These are its messages, and what they mean.
_OPENSSL_REFUSALS = {
    "key too (weak|small)": "OpenSSL refuses RSA keys under 2048 bits, though kubectl takes them",
    "(digest algorithm|md) too weak": "OpenSSL refuses certificates signed with SHA-1 or MD5",
    "certificate purpose": (
        "a certificate is not marked for a server's use; unlike kubectl, OpenSSL also heeds its "
        "key usage and the obsolete Netscape certificate type"
    ),
    "invalid ca certificate": (
        "a signing certificate is not marked as a CA; unlike kubectl, OpenSSL also refuses some "
        "certificates of the obsolete version 1"
    ),
}


def explain_tls_error(error: Exception) -> str:
    """The error's message, with the reason added where OpenSSL is stricter than Go."""
    for pattern, reason in _OPENSSL_REFUSALS.items():
        if re.search(pattern, str(error), re.IGNORECASE):
            return f"{error} ({reason}; have the certificate reissued)"
    return str(error)


def _refuse_encrypted_key() -> str:
    raise OSError("the key is encrypted; decrypt it, for example with `openssl pkey`")


def _context_trusting(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        # OpenSSL refuses a whole bundle for one damaged certificate, which Go skips.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for block in _PEM_CERTIFICATE.findall(Path(ca_file or "").read_bytes()):
            with suppress(ssl.SSLError, ValueError):
                context.load_verify_locations(cadata=block.decode("ascii"))
        if not context.cert_store_stats()["x509"]:
            raise
        return context


def _parse_url(text: str, whose: str) -> URL:
    try:
        return URL(text)
    except ValueError:  # The parser's message may quote a password.
        raise ConfigError(f"the {whose}'s address is not a URL") from None


@dataclass
class Endpoint:
    """An API server. Without a `proxy`, it gets the one that the environment names."""

    server: str
    ca_file: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    proxy_headers: dict[str, str] | None = field(default=None, repr=False)
    namespace: str = "default"
    compression: bool = True
    _contexts: dict[bytes, ssl.SSLContext] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        url = _parse_url(self.server, "server")
        if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
            raise ConfigError("the server's address must have the form https://host:port")
        # As in client-go, the path prefix is cleaned, and a query or a fragment is dropped.
        self.server = f"{url.origin()}{re.sub('/+', '/', url.raw_path)}".rstrip("/")
        self.proxy = self.proxy or proxy_from_environment(url)
        if self.proxy and _parse_url(self.proxy, "proxy").scheme not in ("http", "https"):
            raise ConfigError("only http:// and https:// proxies are supported")
        if self.server_name and url.scheme == "https":
            try:
                self.server_name.encode("idna")
            except UnicodeError:
                if self.verify:
                    raise ConfigError(f"{self.server_name!r} is no valid tls-server-name") from None
                self.server_name = None  # Python cannot send the name, and nothing checks it.

    def tls(self, cert_file: str | None = None, key_file: str | None = None) -> ssl.SSLContext:
        """The TLS context for a client certificate, or for none. Call it in a thread.

        Files with the same contents give the same context. Connections are pooled by context,
        so a rotated certificate gets new connections and two identities never share one.
        """
        files = [name for name in (self.ca_file, cert_file, key_file) if name]
        try:
            digest = hashlib.sha256(b"\0".join(Path(name).read_bytes() for name in files)).digest()
            context = self._contexts.pop(digest, None) or self._new_context(cert_file, key_file)
        except OSError as error:
            names, reason = ", ".join(files), explain_tls_error(error)
            raise ConfigError(f"cannot load the TLS files {names}: {reason}") from None
        self._contexts[digest] = context
        for stale in list(self._contexts)[:-_MAX_CACHED_CONTEXTS]:
            self._contexts.pop(stale, None)
        return context

    def _new_context(self, cert_file: str | None, key_file: str | None) -> ssl.SSLContext:
        context = _context_trusting(self.ca_file)
        # Python 3.13 insists on key identifiers, which the CAs of older clusters lack.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password=_refuse_encrypted_key)
        return context
