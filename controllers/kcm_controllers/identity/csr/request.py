"""What a CertificateSigningRequest asks for. Rules are checked on, and certificates made from,
this one reading of it."""

import base64
import re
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
_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE REQUEST-----([\sA-Za-z0-9+/=]+)-----END ")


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
            parsed = x509.load_der_x509_csr(_only_block(csr.spec.request))
            if not parsed.is_signature_valid:
                raise Refused("the request's own signature is not valid")
            names = [
                name
                for extension in parsed.extensions
                if isinstance(extension.value, x509.SubjectAlternativeName)
                for kind in _NAME_TYPES
                for name in extension.value
                if isinstance(name, kind)
            ]
            if names and _OID_OF_MICROSOFT_EXTENSIONS in parsed.tbs_certrequest_bytes:
                raise Refused("the request has extensions in a form that approvers are not shown")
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


def _only_block(text: bytes) -> bytes:
    """PEM readers disagree on anything less plain, so one request could be approved and another
    signed."""
    if text.count(b"-----BEGIN") > 1 or text.count(b"-----END") > 1:
        raise Refused("the request holds more than one PEM block")
    if (block := _BLOCK.search(text)) is None:
        raise Refused("the request cannot be read: it is not a PEM block without headers")
    return base64.b64decode(b"".join(block[1].split()), validate=True)


def _subject(asked: x509.Name) -> x509.Name:
    """As kubectl and admission see it, since that is what was approved."""
    kept = []
    for part in _PARTS:
        found = asked.get_attributes_for_oid(part)
        for attribute in found:
            encoded = x509.Name([attribute]).public_bytes()
            if encoded[encoded.index(_OID_OF_A_PART) + 5] not in _TAGS_THAT_GO_READS:
                raise Refused("the subject holds text in an encoding that approvers are not shown")
        found = found[-1:] if part in _SINGLE else found
        # The values of one part form a set, unless there is a repeat, which a set cannot hold.
        sets = [found] if len(set(found)) == len(found) else [[each] for each in found]
        kept += [x509.RelativeDistinguishedName(each) for each in sets if each]
    return x509.Name(kept)
