"""Parses a CertificateSigningRequest, and checks it against its signer's rules.

The checks and the certificate both use the same parsed `Request`, so they cannot disagree.
"""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import NameOID

from pyinformer.api import find_condition
from pyinformer.api.certificates.v1 import CertificateSigningRequest

# Only these attributes of a subject are kept, and in this order, which is Go's.
_SUBJECT_ATTRIBUTES = (
    NameOID.COUNTRY_NAME,
    NameOID.STATE_OR_PROVINCE_NAME,
    NameOID.LOCALITY_NAME,
    NameOID.STREET_ADDRESS,
    NameOID.POSTAL_CODE,
    NameOID.ORGANIZATION_NAME,
    NameOID.ORGANIZATIONAL_UNIT_NAME,
    NameOID.COMMON_NAME,
    NameOID.SERIAL_NUMBER,
)
_SINGLE_VALUED = NameOID.COMMON_NAME, NameOID.SERIAL_NUMBER
_NAME_TYPES = x509.DNSName, x509.RFC822Name, x509.IPAddress, x509.UniformResourceIdentifier
# These are the DER tags of UTF8, Numeric, Printable, T61, IA5 and BMP strings.
_TAGS_THAT_GO_READS = 12, 18, 19, 20, 22, 30
_ATTRIBUTE_OID_PREFIX = b"\x06\x03\x55\x04"
# `cryptography` reads extensions from this attribute, but Go does not.
_OID_OF_MICROSOFT_EXTENSIONS = bytes.fromhex("060a2b06010401823702010e")
_BLOCK = re.compile(
    rb"^-----BEGIN CERTIFICATE REQUEST-----[ \t]*\r?\n(?:[^:\n]*+:.*\n)*+"
    rb"([ \t\r\nA-Za-z0-9+/=]+)^-----END CERTIFICATE REQUEST-----[ \t]*\r?$",
    re.MULTILINE,
)

KUBELET_CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
KUBELET_SERVING = "kubernetes.io/kubelet-serving"
CLIENT = "kubernetes.io/kube-apiserver-client"
LEGACY = "kubernetes.io/legacy-unknown"

_NODES, _NODE_PREFIX = "system:nodes", "system:node:"
_SIGNATURE, _ENCIPHERMENT = "digital signature", "key encipherment"


class InvalidRequest(Exception):
    """The request is malformed or breaks a rule. The message goes into its `Failed` condition."""


def has_condition(csr: CertificateSigningRequest, condition: str) -> bool:
    return find_condition(csr.status.conditions, condition) is not None


@dataclass(frozen=True)
class Request:
    subject: x509.Name
    names: tuple[x509.GeneralName, ...]
    public_key: CertificatePublicKeyTypes
    usages: frozenset[str]

    @classmethod
    def of(cls, csr: CertificateSigningRequest) -> Self:
        """Parses the request. Of the requested extensions, only subjectAltName is kept."""
        try:
            parsed = x509.load_der_x509_csr(der := _first_block(csr.spec.request))
            if not parsed.is_signature_valid:
                raise InvalidRequest("the request's own signature is not valid")
            names = [
                name
                for extension in x509.load_der_x509_csr(_hide_microsoft_extensions(der)).extensions
                if isinstance(extension.value, x509.SubjectAlternativeName)
                for kind in _NAME_TYPES
                for name in extension.value
                if isinstance(name, kind)
            ]
            subject = _subject(parsed.subject)
            return cls(subject, tuple(names), parsed.public_key(), frozenset(csr.spec.usages))
        except (
            ValueError,
            TypeError,
            UnsupportedAlgorithm,
            x509.InvalidVersion,
            x509.DuplicateExtension,
            x509.UnsupportedGeneralNameType,
        ) as error:
            raise InvalidRequest(f"the request cannot be read: {error}") from None

    def _values(self, oid: x509.ObjectIdentifier) -> list[str]:
        return [str(each.value) for each in self.subject.get_attributes_for_oid(oid)]

    @property
    def user(self) -> str:
        return "".join(self._values(NameOID.COMMON_NAME))

    @property
    def groups(self) -> list[str]:
        return self._values(NameOID.ORGANIZATION_NAME)

    def has_name(self, *kinds: type[x509.GeneralName]) -> bool:
        return any(isinstance(name, kinds) for name in self.names)


def _first_block(text: bytes) -> bytes:
    """Returns the DER of the first PEM block, which must be strictly well formed.

    PEM parsers disagree on which block follows a broken one, so one request could otherwise be
    approved and another signed.
    """
    block = _BLOCK.match(text, max(text.find(b"-----BEGIN"), 0))
    if block is None or text.count(b"-----", 0, block.end()) != 4:
        raise InvalidRequest("the request cannot be read: its first PEM block is broken")
    body = b"".join(block[1].split())
    if base64.b64encode(der := base64.b64decode(body, validate=True)) != body:
        raise InvalidRequest("the request cannot be read: its first PEM block is broken")
    return der


def _contents(der: bytes, start: int) -> range:
    """Returns the byte range of the contents of the DER value that begins at `start`."""
    first, length = start + 2, der[start + 1]
    if length > 0x80:
        first += length - 0x80
        length = int.from_bytes(der[start + 2 : first])
    return range(first, first + length)


def _items(der: bytes, start: int) -> Iterator[int]:
    """Yields the offset of each value inside the DER value at `start`."""
    contents = _contents(der, start)
    at = contents.start
    while at < contents.stop:
        yield at
        at = _contents(der, at).stop


def _hide_microsoft_extensions(der: bytes) -> bytes:
    """Gives Microsoft's extensions attribute an unknown OID. `der` must be well formed."""
    if _OID_OF_MICROSOFT_EXTENSIONS not in der:
        return der
    changed = bytearray(der)
    *_, attributes = _items(der, next(_items(der, 0)))
    for attribute in _items(der, attributes):
        if der.startswith(_OID_OF_MICROSOFT_EXTENSIONS, at := _contents(der, attribute).start):
            changed[at + len(_OID_OF_MICROSOFT_EXTENSIONS) - 1] = 0x7F
    return bytes(changed)


def _is_readable_by_go(attribute: "x509.NameAttribute[str | bytes]") -> bool:
    encoded = x509.Name([attribute]).public_bytes()
    return encoded[encoded.index(_ATTRIBUTE_OID_PREFIX) + 5] in _TAGS_THAT_GO_READS


def _subject(requested: x509.Name) -> x509.Name:
    """Returns the subject as kubectl and admission see it, because that is what was approved."""
    kept = []
    for oid in _SUBJECT_ATTRIBUTES:
        found = list(filter(_is_readable_by_go, requested.get_attributes_for_oid(oid)))
        found = found[-1:] if oid in _SINGLE_VALUED else found
        # The values of one attribute form a single RDN, unless one repeats, which an RDN forbids.
        sets = [found] if len(set(found)) == len(found) else [[each] for each in found]
        kept += [x509.RelativeDistinguishedName(each) for each in sets if each]
    return x509.Name(kept)


_NAME_LABELS: dict[type[x509.GeneralName], str] = {
    x509.DNSName: "DNS",
    x509.RFC822Name: "Email",
    x509.IPAddress: "IP",
    x509.UniformResourceIdentifier: "URI",
}


def _check_node(request: Request, purpose: str, *forbidden: type[x509.GeneralName]) -> None:
    if request.groups != [_NODES]:
        raise InvalidRequest(f"subject organization is not {_NODES}")
    for kind in forbidden:
        if request.has_name(kind):
            raise InvalidRequest(f"{_NAME_LABELS[kind]} subjectAltNames are not allowed")
    if not request.user.startswith(_NODE_PREFIX):
        raise InvalidRequest(f"subject common name does not begin with {_NODE_PREFIX}")
    if request.usages - {_ENCIPHERMENT} != {_SIGNATURE, purpose}:
        wanted = " ".join(sorted([_SIGNATURE, _ENCIPHERMENT, purpose]))
        raise InvalidRequest(f"usages did not match [{wanted}]")


def check_kubelet_client(request: Request) -> None:
    _check_node(request, "client auth", *_NAME_LABELS)


def _check_kubelet_serving(request: Request) -> None:
    if request.groups == [_NODES] and not request.has_name(x509.DNSName, x509.IPAddress):
        raise InvalidRequest("DNS or IP subjectAltName is required")
    _check_node(request, "server auth", x509.RFC822Name, x509.UniformResourceIdentifier)


def _check_client(request: Request) -> None:
    if others := request.usages - {_SIGNATURE, _ENCIPHERMENT, "client auth"}:
        raise InvalidRequest(f"invalid usage for client certificate: {min(others)}")
    if "client auth" not in request.usages:
        raise InvalidRequest("missing required usage for client certificate: client auth")


RULES: dict[str, Callable[[Request], None]] = {
    KUBELET_SERVING: _check_kubelet_serving,
    KUBELET_CLIENT: check_kubelet_client,
    CLIENT: _check_client,
    LEGACY: lambda request: None,
}
"""The check of each built-in signer. It raises `InvalidRequest` with the Go binary's message."""
