"""The issuer here hands out service account tokens, which are JWTs that the server accepts."""

import json
import ssl
import time
from base64 import b64encode, urlsafe_b64encode
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web

from full_pool import full_pool
from identities import kubectl_whoami, run_kubectl, whoami, whoami_with
from pyinformer import Client
from pyinformer.client import ConfigError
from pyinformer.testing.control_plane.pki import Authority


def jwt(seconds_left):
    claims = json.dumps({"exp": int(time.time()) + seconds_left, "name": "???>>>???"}).encode()
    return f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


@pytest.fixture
async def issuer(tmp_path, alice):
    async def describe(request):
        return web.json_response({"token_endpoint": f"{issuer.url}/token"})

    async def renew(request):
        issuer.asked.append({**await request.post(), "auth": request.headers.get("Authorization")})
        return web.json_response(issuer.answer, status=issuer.code)

    authority, app = Authority(tmp_path, "issuer-ca"), web.Application()
    app.add_routes([web.get("/.well-known/openid-configuration", describe)])
    app.add_routes([web.post("/token", renew)])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("issuer", "issuer"))
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    issuer = SimpleNamespace(
        url=f"https://127.0.0.1:{runner.addresses[0][1]}",
        ca_file=authority.certificate,
        answer={"access_token": "x", "id_token": alice, "refresh_token": "second"},
        code=200,
        asked=[],
    )
    yield issuer
    await runner.cleanup()


def user(issuer, changes=()):
    config = {
        "idp-issuer-url": issuer.url,
        "idp-certificate-authority-data": b64encode(issuer.ca_file.read_bytes()).decode(),
        "client-id": "app",
        "client-secret": "hush",
        "id-token": jwt(-10),
        "refresh-token": "first",
    }
    return {"auth-provider": {"name": "oidc", "config": config | dict(changes)}}


def saved(path):
    return yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]


async def test_an_expired_token_is_renewed_and_written_back(plane, kubeconfig, issuer, alice):
    path = kubeconfig(user(issuer))
    assert await whoami_with(path) == "alice"
    assert (saved(path)["id-token"], saved(path)["refresh-token"]) == (alice, "second")
    assert path.stat().st_mode & 0o077 == 0
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "alice"
    [ours] = issuer.asked

    assert await kubectl_whoami(plane, kubeconfig(user(issuer))) == "alice"
    assert issuer.asked == [ours, ours]


async def test_a_public_client_whose_refresh_token_stays(kubeconfig, issuer):
    del issuer.answer["refresh_token"]
    changes = dict.fromkeys(["client-secret", "id-token", "idp-certificate-authority-data"])
    path = kubeconfig(user(issuer, changes | {"idp-certificate-authority": str(issuer.ca_file)}))
    assert await whoami_with(path) == "alice"
    assert [(asked["client_id"], asked["auth"]) for asked in issuer.asked] == [("app", None)]
    assert saved(path)["refresh-token"] == "first"


async def test_tokens_that_another_program_renewed_are_taken_up(kubeconfig, issuer, bob):
    path = kubeconfig(user(issuer, {"id-token": jwt(1000)}))
    async with Client.connect(kubeconfig=path) as client:
        kubeconfig(user(issuer, {"id-token": bob}))
        assert await whoami(client) == "bob"
    assert issuer.asked == []


async def test_an_issuer_that_is_not_trusted_gets_no_refresh_token(kubeconfig, issuer):
    with pytest.raises(ConfigError, match="CERTIFICATE_VERIFY_FAILED"):
        await whoami_with(kubeconfig(user(issuer, {"idp-certificate-authority-data": None})))
    assert issuer.asked == []


async def test_a_refused_renewal_matters_only_once_the_token_has_expired(
    kubeconfig, issuer, caplog
):
    issuer.code = 400
    async with Client.connect(kubeconfig=kubeconfig(user(issuer, {"id-token": jwt(100)}))):
        assert "keeping the old one: the OIDC issuer answered 400" in caplog.text
    path = kubeconfig(user(issuer))
    with pytest.raises(ConfigError, match="issuer answered 400"):
        await whoami_with(path)
    assert saved(path)["refresh-token"] == "first"


async def test_saving_leaves_the_rest_of_the_file_as_kubectl_read_it(plane, kubeconfig, issuer):
    async def other_users():
        result = await run_kubectl(plane, path, "config", "view", "--raw", "-ojson")
        assert result.returncode == 0, result.stderr
        return [each for each in json.loads(result.stdout)["users"] if each["name"] != "test"]

    path = kubeconfig(user(issuer))
    document = json.loads(path.read_text())
    shared = json.dumps(document.pop("users")[0]["user"])
    path.write_text(
        f"{yaml.safe_dump(document)}users:\n"
        f"- {{name: test, user: &shared {shared}}}\n"
        "- {name: '012345678901', user: *shared}\n"
        "- {name: 'y', user: {token: '1e3', username: 2024-01-01, password: 1:30}}\n"
    )
    before = await other_users()
    assert await whoami_with(path) == "alice"
    assert saved(path)["refresh-token"] == "second"
    assert await other_users() == before


async def test_a_renewal_needs_no_thread_of_the_default_pool(kubeconfig, issuer):
    async with full_pool():
        assert await whoami_with(kubeconfig(user(issuer))) == "alice"
