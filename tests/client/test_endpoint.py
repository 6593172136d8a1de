"""TLS, proxies and the server's address."""

import asyncio
import ssl
from base64 import b64encode
from pathlib import Path

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from identities import certificate_user, kubectl_whoami, whoami_with
from pyinformer import Client
from pyinformer.api.core.v1 import Namespace
from pyinformer.client import ConfigError, TransportError
from relay import connect_proxy, old_style_certificates, tls_front


def cluster(port, ca, path=""):
    return {"server": f"https://127.0.0.1:{port}{path}", "certificate-authority": ca and str(ca)}


@pytest.fixture
def strict_by_default(monkeypatch):
    """As from Python 3.13."""
    create = ssl.create_default_context

    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


async def test_a_ca_without_key_identifiers(plane, kubeconfig, tmp_path, alice, strict_by_default):
    ca, *pair = old_style_certificates(tmp_path, "127.0.0.1")
    async with tls_front(plane, *pair) as port:
        with pytest.raises(ssl.SSLCertVerificationError, match="Key Identifier"):
            await asyncio.open_connection(
                "127.0.0.1", port, ssl=ssl.create_default_context(cafile=ca)
            )
        path = kubeconfig({"token": alice}, cluster(port, ca))
        assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


async def test_the_chain_is_checked_unless_that_is_turned_off(plane, kubeconfig, tmp_path, alice):
    _, *pair = old_style_certificates(tmp_path, "127.0.0.1")
    namesake, *_ = old_style_certificates(tmp_path / "other", "127.0.0.1")
    async with tls_front(plane, *pair) as port:
        for ca in namesake, plane.ca_file, None:
            with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED") as raised:
                await whoami_with(kubeconfig({"token": alice}, cluster(port, ca)))
            assert not raised.value.outcome_unknown
        unchecked = cluster(port, None) | {"insecure-skip-tls-verify": True}
        assert await whoami_with(kubeconfig({"token": alice}, unchecked)) == "alice"


async def test_the_host_name_is_checked_against_tls_server_name(plane, kubeconfig, tmp_path, alice):
    def named(name):
        return kubeconfig({"token": alice}, cluster(port, ca) | {"tls-server-name": name})

    ca, *pair = old_style_certificates(tmp_path, "cluster.test")
    async with tls_front(plane, *pair) as port:
        for name in None, "other.test":
            with pytest.raises(TransportError, match="mismatch"):
                await whoami_with(named(name))
        path = named("cluster.test")
        assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


@pytest.mark.parametrize("prefix", ["/k8s/c-1", "/k8s/c-1/"])
async def test_a_server_with_a_path_prefix(plane, kubeconfig, tmp_path, alice, prefix):
    def strip(data):
        if b" HTTP/1.1\r\n" in data:
            paths.append(data.split()[1].partition(b"?")[0])
        return data.replace(b" /k8s/c-1/", b" /", 1)

    paths, (ca, *pair) = [], old_style_certificates(tmp_path, "127.0.0.1")
    async with tls_front(plane, *pair, rewrite=strip) as port:
        path = kubeconfig({"token": alice}, cluster(port, ca, prefix))
        assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"
    assert set(paths) == {b"/k8s/c-1/apis/authentication.k8s.io/v1/selfsubjectreviews"}


async def test_proxy_url(plane, kubeconfig):
    user = certificate_user(plane, "root", ["system:masters"])
    async with connect_proxy(plane) as (port, heads):
        proxied = {
            "proxy-url": f"http://me:p%40ss@127.0.0.1:{port}",
            "tls-server-name": "localhost",
        }
        path = kubeconfig(user, proxied)
        async with Client.connect(kubeconfig=path) as client, client.watch(Namespace) as stream:
            assert (await anext(stream)).type == "ADDED"
        assert await whoami_with(path) == await kubectl_whoami(plane, path) == "root"
    assert len(heads) == 4  # A list, a watch, and two clients asking who they are.
    for head in heads:
        assert head.startswith(f"CONNECT {plane.server.removeprefix('https://')} ")
        assert f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}" in head


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
async def test_a_proxy_with_tls_of_its_own(plane, kubeconfig, new_loop):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.directory / "apiserver.crt", plane.directory / "apiserver.key")

    def ask(path):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(whoami_with(path))

    async with connect_proxy(plane, tls=tls) as (port, heads):
        user = certificate_user(plane, "root", ["system:masters"])
        path = kubeconfig(user, {"proxy-url": f"https://127.0.0.1:{port}"})
        assert await asyncio.to_thread(ask, path) == "root"
    assert len(heads) == 1


async def test_a_proxy_that_refuses(plane, kubeconfig):
    async with connect_proxy(plane, "407 Who") as (port, _):
        with pytest.raises(TransportError, match="the proxy answered 407") as raised:
            await whoami_with(kubeconfig({}, {"proxy-url": f"http://127.0.0.1:{port}"}))
    assert not raised.value.outcome_unknown


async def test_a_1024_bit_ca_is_refused_with_the_reason(plane, kubeconfig, tmp_path, alice):
    weak = rsa.generate_private_key(65537, 1024)
    ca, *pair = old_style_certificates(tmp_path, "127.0.0.1", ca_key=weak)
    async with tls_front(plane, *pair) as port:
        path = kubeconfig({"token": alice}, cluster(port, ca))
        assert await kubectl_whoami(plane, path) == "alice"
        with pytest.raises(TransportError, match="RSA keys under 2048 bits"):
            await whoami_with(path)


async def test_an_obsolete_certificate_type_is_refused_with_the_reason(
    plane, kubeconfig, tmp_path, alice
):
    netscape_type = x509.ObjectIdentifier("2.16.840.1.113730.1.1")
    only_a_client = x509.UnrecognizedExtension(netscape_type, b"\x03\x02\x07\x80")
    ca, *pair = old_style_certificates(tmp_path, "127.0.0.1", extensions=[only_a_client])
    async with tls_front(plane, *pair) as port:
        path = kubeconfig({"token": alice}, cluster(port, ca))
        assert await kubectl_whoami(plane, path) == "alice"
        with pytest.raises(TransportError, match="obsolete Netscape certificate type"):
            await whoami_with(path)


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL"])
async def test_an_encrypted_key_is_named_as_such(plane, kubeconfig, form):
    user = certificate_user(plane, "carol")
    key = serialization.load_pem_private_key(Path(user.pop("client-key")).read_bytes(), None)
    encrypted = key.private_bytes(
        serialization.Encoding.PEM,
        getattr(serialization.PrivateFormat, form),
        serialization.BestAvailableEncryption(b"hush"),
    )
    with pytest.raises(ConfigError, match="the key is encrypted"):
        await whoami_with(kubeconfig(user | {"client-key-data": b64encode(encrypted).decode()}))


async def test_a_damaged_certificate_in_a_bundle_is_skipped(plane, kubeconfig, tmp_path, alice):
    damaged = "-----BEGIN CERTIFICATE-----\nbm8=\n-----END CERTIFICATE-----\n"
    (tmp_path / "bundle").write_text(damaged + plane.ca_file.read_text())
    path = kubeconfig({"token": alice}, {"certificate-authority": "bundle"})
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"


async def test_a_scheme_in_capitals(plane, kubeconfig, alice):
    path = kubeconfig({"token": alice}, {"server": plane.server.upper()})
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"
