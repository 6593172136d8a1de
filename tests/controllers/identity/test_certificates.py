"""What no API server lets through to a signer, and the files that a signer is given."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.name import _ASN1Type
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from certificates import (
    CLIENT,
    KUBELET_CLIENT,
    LEGACY,
    ec_key,
    extension,
    request,
    with_condition,
    write_authority,
    write_key,
)
from kcm import command_line
from kcm.catalogue.entry import Skipped
from kcm_controllers.identity.csr import approving, cleaning
from kcm_controllers.identity.csr.authority import CertificateAuthority
from kcm_controllers.identity.csr.request import RULES, InvalidRequest, Request
from kcm_controllers.identity.csr.signing import lifetime
from pyinformer.client import ConfigError

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR, MINUTE = timedelta(hours=1), timedelta(minutes=1)


def issue(authority, csr=None, span=HOUR, now=NOW):
    pem = authority.issue(Request.of(csr or request(CLIENT)), span, now)
    return x509.load_pem_x509_certificate(pem)


def issuer(files):
    return x509.load_pem_x509_certificate(files[0].read_bytes())


@pytest.mark.parametrize(
    ("asked", "most", "seconds"),
    [(None, 7200, 7200), (9999, 7200, 7200), (3600, 7200, 3600), (1, 7200, 600), (600, 60, 60)],
)
def test_a_request_can_only_shorten_a_life(asked, most, seconds):
    assert lifetime(asked, most) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("hours", "ends"), [(7, 7 * HOUR), (8, 8 * HOUR - 5 * MINUTE), (100, 24 * HOUR)]
)
def test_validity(tmp_path, hours, ends):
    authority = CertificateAuthority(*write_authority(tmp_path, "ca", until=NOW + 24 * HOUR))
    made = issue(authority, span=hours * HOUR)
    assert (made.not_valid_before_utc, made.not_valid_after_utc) == (NOW - 5 * MINUTE, NOW + ends)
    with pytest.raises(ConfigError, match="expired at 2030-01-02"):
        issue(authority, now=NOW + 24 * HOUR)


@pytest.mark.parametrize(
    "key", [ec_key(ec.SECP384R1), ec_key(ec.SECP521R1), ed25519.Ed25519PrivateKey.generate()]
)
def test_even_the_legacy_signer_makes_no_ca(tmp_path, key):
    names = [x509.UniformResourceIdentifier("a://b"), x509.RegisteredID(NameOID.TITLE)]
    usages = ["cert sign", "encipher only", "s/mime", "email protection"]
    csr = request(LEGACY, "", usages, names, [x509.BasicConstraints(True, 3)])
    RULES[LEGACY](Request.of(csr))
    files = write_authority(tmp_path, "ca", key)
    made = issue(CertificateAuthority(*files), csr)
    made.verify_directly_issued_by(issuer(files))
    assert extension(made, x509.BasicConstraints) == x509.BasicConstraints(False, None)
    assert list(extension(made, x509.ExtendedKeyUsage)) == [ExtendedKeyUsageOID.EMAIL_PROTECTION]
    kept = made.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert (list(kept.value), kept.critical) == (names[:1], True)


def test_a_group_that_approvers_cannot_see_is_left_out():
    hidden = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "admins", _ASN1Type.UniversalString)
    shown = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "users")
    assert Request.of(request(CLIENT, x509.Name([hidden, shown]))).groups == ["users"]


def test_a_request_that_approvers_cannot_see_is_refused():
    """Go passes over a block that does not begin its line or is broken, and over its headers."""
    shown, hidden = (request(CLIENT, name).spec.request for name in ("CN=a", "CN=a,O=admins"))

    def read(text):
        return Request.of(request(CLIENT).merge({"spec": {"request": text}}))

    begin, *body, end = hidden.splitlines()
    for text in [
        b"#" + hidden + shown,
        shown.replace(begin, b"".join([begin, b"\n", *body, end, b": x"])),
        hidden.replace(end, b"====\n" + end) + shown,
        hidden.replace(end, b"\f\n" + end) + shown,
        hidden.replace(end, end + b"x") + shown,
        hidden.replace(b"\n" + end, end) + shown,
    ]:
        with pytest.raises(InvalidRequest, match="cannot be read"):
            read(text)
    for text in [
        b"made by openssl req -text\n" + shown.replace(b"\n", b"\r\n"),
        shown + hidden,
        shown.replace(begin, b"".join([begin, b"\n", *body, b": x\n"])),
    ]:
        assert (read(text).user, read(text).groups) == ("a", [])


def test_names_that_approvers_cannot_see_are_left_out():
    """Go reads extensions only from the standard attribute, not from Microsoft's."""

    def der(tag, *parts):
        body = b"".join(parts)
        size = len(body).to_bytes(1 + (len(body) > 255))
        return bytes([tag, *([0x80 + len(size)] if len(body) > 127 else []), *size]) + body

    def oid(digits):
        return der(0x06, bytes.fromhex(digits))

    key, names = ed25519.Ed25519PrivateKey.generate(), [x509.DNSName("kubernetes.default")]
    asked = der(0x30, oid("551d11"), der(0x04, x509.SubjectAlternativeName(names).public_bytes()))
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )

    def under(attribute):
        attributes = der(0xA0, der(0x30, oid(attribute), der(0x31, der(0x30, asked))))
        body = der(0x30, der(0x02, b"\0"), der(0x30), public, attributes)
        whole = der(0x30, body, der(0x30, oid("2b6570")), der(0x03, b"\0", key.sign(body)))
        text = x509.load_der_x509_csr(whole).public_bytes(serialization.Encoding.PEM)
        return request(CLIENT).merge({"spec": {"request": text}})

    assert list(Request.of(under("2a864886f70d01090e")).names) == names
    assert Request.of(under("2b06010401823702010e")).names == ()


def test_a_forged_or_broken_request_is_neither_read_nor_approved():
    csr = request(KUBELET_CLIENT)
    assert approving.approving_subresources(csr) == ["nodeclient"]
    der = x509.load_pem_x509_csr(csr.spec.request).public_bytes(serialization.Encoding.DER)
    forged = base64.encodebytes(der.replace(b"node:n1", b"node:n2"))
    label = b"CERTIFICATE REQUEST-----\n"
    for text, message in [
        (b"-----BEGIN " + label + forged + b"-----END " + label, "own signature"),
        (b"nonsense", "cannot be read"),
    ]:
        broken = csr.merge({"spec": {"request": text}})
        with pytest.raises(InvalidRequest, match=message):
            Request.of(broken)
        assert approving.approving_subresources(broken) == []


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_a_nodes_name_may_be_longer_than_x509_likes(tmp_path):
    user = "system:node:" + "n" * 63
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, user, _validate=False)])
    made = issue(CertificateAuthority(*write_authority(tmp_path, "ca")), request(CLIENT, subject))
    assert made.subject.rfc4514_string() == f"CN={user}"


def test_the_ca_is_reloaded_once_both_files_agree(tmp_path, caplog):
    files = write_authority(tmp_path, "ca")
    authority, first = CertificateAuthority(*files), issuer(files)
    write_key(files[1], key := ec_key())
    issue(authority).verify_directly_issued_by(first)
    assert "is not the key of" in caplog.text
    write_authority(tmp_path, "ca", key)
    files[0].write_bytes(b"\xef\xbb\xbf" + files[0].read_bytes().replace(b"\n", b"\r\n"))
    issue(authority).verify_directly_issued_by(issuer(files))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("", Skipped, "no --cluster-signing-cert-file"),
        ("cert-file= key-file=", Skipped, "no --cluster-signing-cert-file"),
        ("cert-file=a.crt", Skipped, "no --cluster-signing-key-file"),
        ("kubelet-client-key-file=a.key", ConfigError, "kubelet-client-cert-file and"),
        (
            "cert-file=a.crt key-file=a.key "
            "legacy-unknown-cert-file=a.crt legacy-unknown-key-file=a.key",
            ConfigError,
            "one signer's own files",
        ),
        ("cert-file=a.crt key-file=b.key", ConfigError, r"b\.key is not the key of a\.crt"),
        ("cert-file=two.crt key-file=a.key", ConfigError, "exactly one certificate"),
        ("cert-file=a.key key-file=a.key", ConfigError, "holds no PEM certificate"),
        ("cert-file=a.crt key-file=a.crt", ConfigError, "no unencrypted PEM private key"),
        ("cert-file=absent key-file=a.key", ConfigError, "cannot read absent"),
        ("cert-file=/dev/zero key-file=a.key", ConfigError, "larger than 1 MiB"),
    ],
)
def test_mistakes_in_the_files_are_named(tmp_path, monkeypatch, arguments, error, message):
    monkeypatch.chdir(tmp_path)
    pairs = [write_authority(tmp_path, name) for name in "ab"]
    (tmp_path / "two.crt").write_bytes(b"".join(pair[0].read_bytes() for pair in pairs))
    given = [f"--cluster-signing-{argument}" for argument in arguments.split()]
    settings = command_line.parse(["--controllers=csrsigning", *given])
    with pytest.raises(error, match=message):
        settings.controllers[0].create(settings.options)


@pytest.mark.parametrize(
    ("condition", "at", "hours"),
    [
        (None, None, 24),
        ("Denied", NOW + HOUR, 2),
        ("Approved", NOW + HOUR, None),
        ("Denied", None, None),
        ("Denied", datetime.max.replace(tzinfo=UTC), None),
        ("Custom", NOW, None),
    ],
)
def test_when_a_request_is_finished_with(condition, at, hours):
    csr = request(CLIENT).merge({"metadata": {"creationTimestamp": NOW}})
    csr = with_condition(csr, condition, at) if condition else csr
    assert cleaning.expiry_of(csr) == (hours and NOW + hours * HOUR)
