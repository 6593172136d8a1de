"""The HTTPS port: who gets in, and how it is secured."""

import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest

from commands import kubectl
from kcm import command_line
from kcm.group import Group
from kcm.options.cipher_suites import openssl_name
from kcm.serving.server import serving
from manager_port import trusting_anyone
from ports import free_port
from pyinformer import Manager
from pyinformer.api.core.v1 import Namespace
from pyinformer.client import ConfigError
from pyinformer.client.auth import in_cluster
from pyinformer.testing import refuse
from pyinformer.testing.control_plane.pki import Authority
from waiting import eventually

GUARDED = "/metrics", "/configz", "/debug/trace?kind=ns&name=default", "/metrics/slis"


@pytest.fixture
def serve(client):
    @asynccontextmanager
    async def serve(*arguments):
        port, manager = free_port(), Manager("test")
        given = command_line.parse(
            [f"--secure-port={port}", "--bind-address=127.0.0.1", *arguments]
        ).options

        @manager.controller(Namespace)
        async def reconcile(namespace, ctx): ...

        async def get(path, tls=None, **headers):
            url, tls = f"https://127.0.0.1:{port}{path}", tls or False
            try:
                async with (
                    aiohttp.ClientSession() as http,
                    http.get(url, ssl=tls, headers=headers) as reply,
                ):
                    get.text, get.headers = await reply.text(), reply.headers
                    return reply.status
            except aiohttp.ClientError:
                return "no TLS"

        async with serving([Group(manager)], given, "test"):
            assert await get("/readyz") == 503
            async with manager.running(client):
                await manager.wait_for_sync(30)
                yield get

    return serve


@pytest.fixture
def certified(plane):
    def certified(user, *groups):
        files = json.loads(plane.kubeconfig_for(user, groups).read_text())["users"][0]["user"]
        return trusting_anyone(files["client-certificate"], files["client-key"])

    return certified


def delegating_to(kubeconfig):
    return [f"--authentication-kubeconfig={kubeconfig}", f"--authorization-kubeconfig={kubeconfig}"]


async def test_health_is_open_and_the_rest_is_for_those_whom_rbac_allows(
    plane, serve, certified, namespace, tmp_path
):
    tokens = {}
    for name in "scraper", "other":
        await kubectl(plane, "create", "serviceaccount", name, "-n", namespace)
        tokens[name] = (
            "Bearer " + (await kubectl(plane, "create", "token", name, "-n", namespace)).strip()
        )
    await kubectl(
        plane, "create", "clusterrole", namespace, "--verb=get", "--non-resource-url=/metrics"
    )
    who = f"--serviceaccount={namespace}:scraper", f"--group={namespace}"
    await kubectl(
        plane, "create", "clusterrolebinding", namespace, f"--clusterrole={namespace}", *who
    )
    forged = trusting_anyone(*Authority(tmp_path, "ca").issue("x", "admin", ["system:masters"]))
    posing = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}

    async with serve(*delegating_to(plane.kubeconfig_for("system:kube-controller-manager"))) as get:
        assert [await get(path) for path in ("/healthz", "/livez", "/readyz")] == [200] * 3
        for path in *GUARDED, "/healthz/../metrics", "/absent":
            assert await get(path, **posing) == 403
            assert await get(path, Authorization="Bearer guess") == 401
            assert await get(path, Authorization=tokens["other"]) == 403
        assert await get("/metrics", forged) == "no TLS"
        assert await get("/metrics", certified("someone")) == 403
        assert await get("/metrics", certified("someone", namespace)) == 200
        assert await get("/configz", Authorization=tokens["scraper"]) == 403
        assert await get("/metrics", Authorization=tokens["scraper"]) == 200
        assert 'workqueue_depth{name="namespace"}' in get.text

        admin = certified("admin", "system:masters")
        assert await get("/configz", admin) == 200
        assert json.loads(get.text)["kcm"]["kube-api-qps"] == 20

        async def traced():
            return await get(GUARDED[2], admin) == 200 and json.loads(get.text)

        assert await get("/debug/trace?kind=absent&name=a", admin) == 404
        assert (await eventually(traced))[0]["triggers"] == ["Namespace default found at the start"]


@pytest.mark.parametrize(
    ("accepted", "is_compressed"),
    [("gzip", True), ("br, GZIP;q=0.5", True), ("identity", False), ("gzip;q=0", False)],
)
async def test_metrics_are_compressed_if_the_caller_asks(serve, accepted, is_compressed):
    async with serve("--authorization-always-allow-paths=/*") as get:
        assert await get("/metrics", **{"Accept-Encoding": accepted}) == 200
        assert ("Content-Encoding" in get.headers) == is_compressed
        assert "kubernetes_build_info" in get.text


async def test_a_failed_health_check_shows_in_the_slis(serve, monkeypatch):
    async with serve("--authorization-always-allow-paths=/*") as get:
        assert await get("/healthz") == 200
        monkeypatch.setattr(Manager, "is_healthy", False)
        assert (await get("/healthz"), await get("/metrics/slis")) == (503, 200)
    assert 'kubernetes_healthcheck{name="leaderElection",type="healthz"} 0' in get.text
    for status in "success", "error":
        assert f'{{name="leaderElection",status="{status}",type="healthz"}} 1' in get.text


async def test_in_a_pod_its_service_account_reviews_callers(
    plane, serve, certified, namespace, tmp_path, monkeypatch
):
    await kubectl(plane, "create", "serviceaccount", "kcm", "-n", namespace)
    binding = "--clusterrole=cluster-admin", f"--serviceaccount={namespace}:kcm"
    await kubectl(plane, "create", "clusterrolebinding", namespace, *binding)
    token = (await kubectl(plane, "create", "token", "kcm", "-n", namespace)).strip()
    (tmp_path / "token").write_text(token)
    (tmp_path / "ca.crt").write_text(plane.ca_file.read_text())
    monkeypatch.setattr(in_cluster, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.server.rpartition(":")[2])
    async with serve() as get:
        assert await get("/metrics", Authorization=f"Bearer {token}") == 200
        assert await get("/metrics", certified("admin", "system:masters")) == 200
        assert await get("/metrics") == 403


async def test_it_fails_closed(plane, proxy, serve, certified, caplog):
    async with serve() as get:
        assert await get("/metrics") == 403
        assert await get("/metrics", Authorization="Bearer hunter2") == 401
        assert await get("/metrics", Authorization="Bearer " + "hunter2" * 2000) == 400
        assert await get("/metrics", certified("admin", "system:masters")) == 403
    proxy.intercept(lambda request: True, refuse(500), times=None)
    async with serve(*delegating_to(proxy.kubeconfig), f"--client-ca-file={plane.ca_file}") as get:
        assert await get("/metrics") == await get("/metrics", Authorization="Bearer hunter2") == 503
        assert await get("/metrics", certified("someone")) == 503
        assert (
            await get("/healthz") == await get("/metrics", certified("a", "system:masters")) == 200
        )
    assert "hunter2" not in caplog.text
    with pytest.raises(ConfigError, match="cannot look up the cluster's client CA"):
        await serve(*delegating_to(proxy.kubeconfig)).__aenter__()


async def test_its_certificate_is_given_or_made_and_kept(serve, tmp_path):
    authority = Authority(tmp_path, "ca")
    certificate, key = authority.issue("own", "kcm")
    options = f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"
    trusting = ssl.create_default_context(cafile=authority.certificate)
    trusting.maximum_version = ssl.TLSVersion.TLSv1_2
    for limit, status in [
        ("--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_AES_128_GCM_SHA256", 200),
        ("--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "no TLS"),
        ("--tls-min-version=VersionTLS13", "no TLS"),
    ]:
        async with serve(*options, limit) as get:
            assert await get("/healthz", trusting) == status

    made = []
    for _ in range(2):
        async with serve(
            f"--cert-dir={tmp_path}/new", "--authorization-always-allow-paths=/*"
        ) as get:
            made.append((tmp_path / "new" / "kube-controller-manager.crt").read_text())
            assert await get("/metrics", ssl.create_default_context(cadata=made[0])) == 200
    assert (tmp_path / "new" / "kube-controller-manager.key").stat().st_mode & 0o077 == 0
    for wrong, message in [
        (certificate, "own.crt holds no unencrypted PEM private key"),
        (tmp_path / "absent", "cannot read .*absent: No such file"),
        (authority.issue("other", "kcm")[1], "other.key: key values mismatch"),
    ]:
        with pytest.raises(ConfigError, match=message):
            await serve(options[0], f"--tls-private-key-file={wrong}").__aenter__()


async def test_a_rotated_certificate_is_served_with_the_same_client_ca(
    plane, serve, certified, tmp_path
):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    certificate, key = old.issue("own", "kcm")
    options = f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"
    trusting_new = ssl.create_default_context(cafile=new.certificate)
    async with serve(*options, f"--client-ca-file={plane.ca_file}") as get:
        assert await get("/healthz", trusting_new) == "no TLS"
        new.issue("own", "kcm")

        async def has_rotated():
            return await get("/healthz", trusting_new) == 200

        await eventually(has_rotated)
        assert await get("/metrics", certified("admin", "system:masters")) == 200
        assert await get("/metrics", trusting_anyone(certificate, key)) == "no TLS"


async def test_a_client_ca_may_share_a_file_with_its_key(plane, serve, certified, tmp_path):
    both = tmp_path / "ca.pem"
    both.write_bytes(
        b"".join((plane.directory / f"ca.{end}").read_bytes() for end in ("key", "crt"))
    )
    async with serve(f"--client-ca-file={both}") as get:
        admin = certified("admin", "system:masters")
        assert await get("/metrics", admin) == 200
        assert (await get("/debug/trace", admin), get.text[:10]) == (400, "give kind=")


@pytest.mark.parametrize(
    ("suite", "name"),
    [
        ("TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256", "ECDHE-RSA-AES128-SHA256"),
        ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"),
        ("TLS_RSA_WITH_AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
    ],
)
def test_suites_are_translated(suite, name):
    assert openssl_name(suite) == name
