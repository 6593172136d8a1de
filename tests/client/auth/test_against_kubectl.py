"""Given the same kubeconfig, the client and kubectl send the same request, or both refuse.

The server here only records what arrives, since the API server would not tell a token that it
refuses from another. For more cases: pytest tests/client/auth/test_against_kubectl.py --seeds=1-30
"""

import asyncio
import json
import random
import re
import ssl
import subprocess
from base64 import b64decode
from contextlib import suppress
from urllib.parse import unquote

import pytest

from odd_kubeconfigs import Generator
from pyinformer import Client
from pyinformer.client import KubernetesError
from pyinformer.testing.control_plane.pki import Authority

CASES_PER_SEED = 60
PLUGIN = """\
#!/bin/sh
printf '%s\\0' "$# $* $SETTING|$KUBERNETES_EXEC_INFO" >> "${0%/*}/runs"
exec /bin/cat "${0%/*}/output"
"""
# kubectl refuses these, but the released client took them, so they must go on working.
STILL_ACCEPTED = [
    r"are both specified",
    r"more than one authentication method|username/password or bearer token may be set",
    r"authProvider cannot be provided in combination",
    r"interactiveMode must be specified",
    r"Must provide (idp-issuer-url|client-id)",
    r"returned only certificate or key",
    r"illegal base64 data",
    r"invalid header field value for \"Authorization\"",
    r"duplicate name",
    r'no kind "\w+" is registered|couldn\'t get version/kind',
    # The client does not look at a field that it has no use for.
    r"cannot unmarshal .* field \S*(preferences|extensions|disable-compression|spec) ",
    # A whole list or entry that is 0, false or empty counts as absent.
    r"cannot unmarshal .* field (Config|NamedCluster|NamedAuthInfo|NamedContext)\.",
]
# These are accepted only after certain changes: pairs of kubectl's message and the change.
STILL_ACCEPTED_AFTER = [
    # The client takes "" as absent whatever the type, and an unquoted y or 1e3 as text.
    (r"cannot unmarshal", r"= ''|= unquoted '(y|1e3|0o17|012345678901)'"),
    # The client does not look at a user that the context does not name.
    (r"cannot unmarshal .*\.users\.user\.", r"\.context\.user = |users\.0\.name = "),
    (r"without impersonating a user", r"as-user-extra = \{'k': None\}"),
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", metafunc.config.getoption("seeds"))


class Recorder:
    """Notes each request. It also acts as a proxy, whose tunnels end in the recorder itself."""

    def __init__(self, tls):
        self.requests, self._tls = [], tls

    async def handle(self, reader, writer):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                await self._answer(reader, writer)
        finally:
            writer.close()

    async def _answer(self, reader, writer, tunnel=None):
        line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        method, target, _ = line.split(" ")
        headers = {}
        for name, _, value in (each.partition(":") for each in lines):
            if re.match("(proxy-)?authorization|impersonate-", name := unquote(name).lower()):
                headers.setdefault(name, []).append(" ".join(value.split()))
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(self._tls)
            await self._answer(reader, writer, (_canonical(target), headers))
            return
        if target.partition("?")[0].endswith("/version") and "/no-cluster/" not in target:
            certificate = writer.get_extra_info("peercert") or {}
            request = {"target": _canonical(target.partition("?")[0]), "tunnel": tunnel}
            request["port"] = writer.get_extra_info("sockname")[1]
            self.requests.append(request | headers | {"subject": certificate.get("subject")})
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}")
        await writer.drain()


def _canonical(address):
    return address.lower().replace(":0", ":")


class Comparison:
    def __init__(self, directory, kubectl, recorder, plain_port):
        self._directory, self._kubectl, self._recorder = directory, kubectl, recorder
        own = f"http://127.0.0.1:{plain_port}"
        # Without a cluster, kubectl would try localhost:8080. KUBERNETES_MASTER replaces that.
        self._environment = {"HOME": str(directory), "KUBERNETES_MASTER": f"{own}/no-cluster"}

    def _outcome(self):
        """The requests and the plug-in's runs since the last call, or None without a request."""
        requests, self._recorder.requests = self._recorder.requests, []
        runs = [
            run.split("|", 1) for run in (self._directory / "runs").read_text().split("\0")[:-1]
        ]
        (self._directory / "runs").write_text("")
        return (requests, [(given, json.loads(info)) for given, info in runs]) if requests else None

    async def kubectl(self, *flags):
        command = [self._kubectl, f"--kubeconfig={self._directory}/config", "version", *flags]
        result = await asyncio.to_thread(
            subprocess.run, command, env=self._environment, input="", capture_output=True, text=True
        )
        outcome = self._outcome()
        if "Please enter Username" in result.stdout:
            # Only kubectl prompts. Other programs on client-go go on without credentials.
            outcome, message = await self.kubectl("--username=nobody")
            for request in outcome[0] if outcome else ():
                [basic] = request.pop("authorization")
                assert b64decode(basic.removeprefix("Basic ")).startswith(b"nobody:")
            return outcome, message
        return outcome, result.stderr

    async def client(self):
        message = ""
        try:
            async with Client.connect(kubeconfig=self._directory / "config") as client:
                await client.request("GET", "/version")
        except KubernetesError as error:
            message = str(error)
        return self._outcome(), message

    async def difference(self, case):
        """Returns whether kubectl sent a request, and how the client differs, if it does."""
        (self._directory / "config").write_bytes(case.kubeconfig)
        (self._directory / "output").write_bytes(case.plugin_output)
        (ours, our_error), (theirs, their_error) = await self.client(), await self.kubectl()
        still_accepted = theirs is None and (
            re.search("|".join(STILL_ACCEPTED), their_error)
            or any(
                re.search(message, their_error) and re.search(change, case.description)
                for message, change in STILL_ACCEPTED_AFTER
            )
        )
        if ours == theirs or still_accepted:
            return bool(theirs), None
        return bool(theirs), (
            f"{case.description}\n  client: {ours or our_error}\n  kubectl: {theirs or their_error}"
        )


@pytest.fixture
async def setting(plane, tmp_path):
    authority = Authority(tmp_path, "ca")
    authority.issue("client", "carol")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    tls.load_cert_chain(*authority.issue("server", "server"))
    for name, content in {
        "token": "from-file\n",
        "empty": "",
        "runs": "",
        "plugin": PLUGIN,
    }.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "plugin").chmod(0o700)
    recorder = Recorder(tls)
    async with (
        await asyncio.start_server(recorder.handle, "127.0.0.1", 0, ssl=tls) as secure,
        await asyncio.start_server(recorder.handle, "127.0.0.1", 0) as plain,
    ):
        ports = [server.sockets[0].getsockname()[1] for server in (secure, plain)]
        comparison = Comparison(tmp_path, plane.binary("kubectl"), recorder, ports[1])
        yield Generator(tmp_path, *ports), comparison


async def test_odd_values_mean_what_they_mean_to_kubectl(setting, seed):
    generator, comparison = setting
    rng = random.Random(seed)
    results = [await comparison.difference(generator.case(rng)) for _ in range(CASES_PER_SEED)]
    differences = [difference for _, difference in results if difference]
    assert not differences, "\n".join(differences)
    assert sum(sent for sent, _ in results) > CASES_PER_SEED / 10
