"""Other ways to the real API server, all on loopback: a CONNECT proxy and a TLS front."""

import asyncio
import ipaddress
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import NameOID
from yarl import URL

from pyinformer.testing.control_plane.pki import write_key


async def _copy(reader, writer, rewrite=lambda data: data):
    try:
        while data := await reader.read(65536):
            writer.write(rewrite(data))
            await writer.drain()
    except OSError:
        pass
    finally:
        writer.transport.abort()


@asynccontextmanager
async def _serving(handle, host="127.0.0.1", tls=None):
    handlers = []

    async def serve(reader, writer):
        handlers.append((asyncio.current_task(), writer))
        with suppress(OSError, asyncio.IncompleteReadError):
            await handle(reader, writer)
        writer.close()

    server = await asyncio.start_server(serve, host, 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task, writer in handlers:
            writer.transport.abort()
            await task


@asynccontextmanager
async def connect_proxy(plane, refusal=None, tls=None):
    """Yields its port and the heads of the requests it got. It tunnels to `plane` alone."""
    heads = []

    async def handle(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(f"HTTP/1.1 {refusal or '200 OK'}\r\n\r\n".encode())
        if not refusal:
            answers, upstream = await asyncio.open_connection("127.0.0.1", URL(plane.server).port)
            await asyncio.gather(_copy(reader, upstream), _copy(answers, writer))

    async with _serving(handle, tls=tls) as port:
        yield port, heads


@asynccontextmanager
async def tls_front(plane, certificate, key, host="127.0.0.1", rewrite=lambda data: data):
    """Ends TLS with its own certificate, and yields its port. Tokens pass through."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    onward = ssl.create_default_context(cafile=plane.ca_file)

    async def handle(reader, writer):
        port = URL(plane.server).port
        answers, upstream = await asyncio.open_connection("127.0.0.1", port, ssl=onward)
        await asyncio.gather(_copy(reader, upstream, rewrite), _copy(answers, writer))

    async with _serving(handle, host, tls) as port:
        yield port


@asynccontextmanager
async def deaf_peer(certificate, key, answer=b""):
    """Reads a request's head, answers, and reads no more. Yields its port and an event for that."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    asked, over = asyncio.Event(), asyncio.Event()

    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.transport._ssl_protocol._transport.pause_reading()
        writer.write(answer)
        asked.set()
        await over.wait()

    async with _serving(handle, tls=tls) as port:
        try:
            yield port, asked
        finally:
            over.set()


@asynccontextmanager
async def canned_peer(answer):
    """Sends these bytes for any request, and hangs up. Yields its port and the requests' heads."""
    heads = []

    async def handle(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(answer)
        await writer.drain()

    async with _serving(handle) as port:
        yield port, heads


def old_style_certificates(directory, host, ca_key=None, extensions=()):
    """A CA, and a certificate and key for `host`, with no key identifiers."""
    directory.mkdir(exist_ok=True)
    paths = ca, certificate, key = [directory / name for name in ("ca.crt", "tls.crt", "tls.key")]
    ca_key, now = ca_key or write_key(directory / "ca.key"), datetime.now(UTC)

    def sign(path, name, subject_key, *extensions):
        draft = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "old-ca")]))
            .public_key(subject_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
        )
        for extension in extensions:
            draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        signed = draft.sign(ca_key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))

    try:
        name = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    sign(ca, "old-ca", ca_key, x509.BasicConstraints(ca=True, path_length=None))
    sign(certificate, "front", write_key(key), x509.SubjectAlternativeName([name]), *extensions)
    return paths
