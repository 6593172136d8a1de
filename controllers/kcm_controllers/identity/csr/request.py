"""What a CertificateSigningRequest asks for. Rules are checked on, and certificates made from,
this one reading of it."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import NameOID

from pyinformer.api import find_condition
from pyinformer.api.certificates.v1 import CertificateSigningRequest

# The only parts of a subject that are kept, in the order that Go gives them.
_PARTS = (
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
_SINGLE = NameOID.COMMON_NAME, NameOID.SERIAL_NUMBER
_NAME_TYPES = x509.DNSName, x509.RFC822Name, x509.IPAddress, x509.UniformResourceIdentifier
# The DER tags of UTF8, Numeric, Printable, T61, IA5 and BMP strings.
_TAGS_THAT_GO_READS = 12, 18, 19, 20, 22, 30
_OID_OF_A_PART = b"\x06\x03\x55\x04"
# An attribute in which `cryptography` finds extensions, and Go does not.
_OID_OF_MICROSOFT_EXTENSIONS = bytes.fromhex("060a2b06010401823702010e")
_BLOCK = re.compile(
    rb"^-----BEGIN CERTIFICATE REQUEST-----[ \t]*\r?\n(?:[^:\n]*+:.*\n)*+"
    rb"([ \t\r\nA-Za-z0-9+/=]+)^-----END CERTIFICATE REQUEST-----[ \t]*\r?$",
    re.MULTILINE,
)


class Refused(Exception):
    """The request breaks a rule. The message goes into its `Failed` condition."""


def has(csr: CertificateSigningRequest, condition: str) -> bool:
    return find_condition(csr.status.conditions, condition) is not None


@dataclass(frozen=True)
class Request:
    subject: x509.Name
    names: tuple[x509.GeneralName, ...]
    public_key: CertificatePublicKeyTypes
    usages: frozenset[str]

    @classmethod
    def of(cls, csr: CertificateSigningRequest) -> Self:
        """Of the extensions that it asks for, only the alternative names are read."""
        try:
            parsed = x509.load_der_x509_csr(der := _first_block(csr.spec.request))
            if not parsed.is_signature_valid:
                raise Refused("the request's own signature is not valid")
            names = [
                name
                for extension in x509.load_der_x509_csr(_without_microsofts(der)).extensions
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
            raise Refused(f"the request cannot be read: {error}") from None

    def _values(self, part: x509.ObjectIdentifier) -> list[str]:
        return [str(each.value) for each in self.subject.get_attributes_for_oid(part)]

    @property
    def user(self) -> str:
        return "".join(self._values(NameOID.COMMON_NAME))

    @property
    def groups(self) -> list[str]:
        return self._values(NameOID.ORGANIZATION_NAME)

    def has_name(self, *kinds: type[x509.GeneralName]) -> bool:
        return any(isinstance(name, kinds) for name in self.names)


def _first_block(text: bytes) -> bytes:
    """PEM readers disagree on which block follows a broken one, so that one request could be
    approved and another signed. The first block must therefore be beyond doubt."""
    block = _BLOCK.match(text, max(text.find(b"-----BEGIN"), 0))
    if block is None or text.count(b"-----", 0, block.end()) != 4:
        raise Refused("the request cannot be read: its first PEM block is broken")
    body = b"".join(block[1].split())
    if base64.b64encode(der := base64.b64decode(body, validate=True)) != body:
        raise Refused("the request cannot be read: its first PEM block is broken")
    return der


def _contents(der: bytes, start: int) -> range:
    """Returns where the contents lie of the DER value that begins at `start`."""
    first, length = start + 2, der[start + 1]
    if length > 0x80:
        first += length - 0x80
        length = int.from_bytes(der[start + 2 : first])
    return range(first, first + length)


def _items(der: bytes, start: int) -> Iterator[int]:
    """Yields where each value begins within the DER value at `start`."""
    contents = _contents(der, start)
    at = contents.start
    while at < contents.stop:
        yield at
        at = _contents(der, at).stop


def _without_microsofts(der: bytes) -> bytes:
    """Gives Microsoft's attribute an unknown OID in a request that is known to be well formed."""
    if _OID_OF_MICROSOFT_EXTENSIONS not in der:
        return der
    changed = bytearray(der)
    *_, attributes = _items(der, next(_items(der, 0)))
    for attribute in _items(der, attributes):
        if der.startswith(_OID_OF_MICROSOFT_EXTENSIONS, at := _contents(der, attribute).start):
            changed[at + len(_OID_OF_MICROSOFT_EXTENSIONS) - 1] = 0x7F
    return bytes(changed)


def _is_shown(attribute: x509.NameAttribute[str | bytes]) -> bool:
    encoded = x509.Name([attribute]).public_bytes()
    return encoded[encoded.index(_OID_OF_A_PART) + 5] in _TAGS_THAT_GO_READS


def _subject(asked: x509.Name) -> x509.Name:
    """As kubectl and admission see it, since that is what was approved."""
    kept = []
    for part in _PARTS:
        found = list(filter(_is_shown, asked.get_attributes_for_oid(part)))
        found = found[-1:] if part in _SINGLE else found
        # The values of one part form a set, unless there is a repeat, which a set cannot hold.
        sets = [found] if len(set(found)) == len(found) else [[each] for each in found]
        kept += [x509.RelativeDistinguishedName(each) for each in sets if each]
    return x509.Name(kept)
