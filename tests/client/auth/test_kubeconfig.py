import json
from base64 import b64encode

import pytest
import yaml
from aiohttp import web

from identities import (
    certificate_for,
    certificate_user,
    kubeconfig_document,
    kubectl_whoami,
    run_kubectl,
    user_info,
    whoami_with,
)
from objects import config_map
from pyinformer import Client
from pyinformer.client import ConfigError
from pyinformer.runtime.listening import listening


async def test_of_several_files_the_first_with_a_setting_wins(plane, tmp_path, monkeypatch, alice):
    first = {"current-context": "test", "users": [{"name": "test", "user": {"tokenFile": "t"}}]}
    second = kubeconfig_document(plane, {"token": "wrong"}) | {"current-context": "absent"}
    for name, document in ("a", first), ("b", second):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps(document))
    (tmp_path / "a/t").write_text(alice)
    (tmp_path / "empty").touch()
    paths = f"{tmp_path}/absent:{tmp_path}/empty::{tmp_path}/a/config:{tmp_path}/b/config"
    monkeypatch.setenv("KUBECONFIG", paths)
    assert await whoami_with() == await kubectl_whoami(plane, paths) == "alice"


async def test_the_file_in_the_home_directory(kubeconfig, tmp_path, monkeypatch, alice):
    (tmp_path / ".kube").mkdir()
    kubeconfig({"token": alice}).rename(tmp_path / ".kube/config")
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await whoami_with() == "alice"


async def test_paths_are_relative_to_the_file(plane, tmp_path, monkeypatch, frequent_rereads):
    for source, name in zip([plane.ca_file, *certificate_for(plane, "carol")], "abc", strict=True):
        (tmp_path / name).write_bytes(source.read_bytes())
    user = {"client-certificate": "../b", "client-key": "./../c"}
    document = kubeconfig_document(plane, user, {"certificate-authority": "../a"})
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/config").write_text(json.dumps(document))
    monkeypatch.chdir(tmp_path)
    assert await kubectl_whoami(plane, "sub/config") == "carol"
    async with Client.connect(kubeconfig="sub/config") as client:
        monkeypatch.chdir("/")
        assert (await user_info(client)).username == "carol"


async def test_embedded_certificates(plane, kubeconfig):
    files = plane.ca_file, *certificate_for(plane, "carol")
    ca, certificate, key = (b64encode(file.read_bytes()).decode() for file in files)
    user = {"client-certificate-data": certificate, "client-key-data": key}
    cluster = {"certificate-authority": None, "certificate-authority-data": ca}
    assert await whoami_with(kubeconfig(user, cluster)) == "carol"


async def test_a_chosen_context_and_its_namespace(plane, tmp_path, namespace):
    document = kubeconfig_document(plane, certificate_user(plane, "root", ["system:masters"]))
    other = {"cluster": "test", "user": "test", "namespace": namespace}
    document["contexts"].append({"name": "other", "context": other})
    (path := tmp_path / "config").write_text(json.dumps(document))
    async with Client.connect(kubeconfig=path, context="other") as client:
        assert (await client.create(config_map("a", None))).namespace == namespace


async def test_nulls_and_unknown_members(plane, kubeconfig, tmp_path, monkeypatch, alice):
    nulls = tmp_path / "nulls"
    nulls.write_text("clusters: null\ncontexts: null\nusers: null\ncurrent-context: ''\n")
    user = {"token": alice, "as-groups": None, "as-user-extra": None, "exec": None, "new": [1]}
    path = kubeconfig(user, {"extensions": None, "proxy-url": "", "new": {}}, namespace=None)
    monkeypatch.setenv("KUBECONFIG", paths := f"{nulls}:{path}")
    assert await whoami_with() == await kubectl_whoami(plane, paths) == "alice"


SPELLINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "comments": lambda text: ("# żółć\n---\n" + text.replace("\n", " # note\n")).encode(),
    "second-document": lambda text: f"{text}---\n".encode(),
    "date-as-name": lambda text: text.replace(": test", ": 2024-01-01").encode(),
    "json-with-tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
    "aliases": lambda text: (
        "x: &x {kind: Config}\n" + text.replace("kind: Config", "<<: *x")
    ).encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_spellings_that_kubectl_reads(plane, tmp_path, spelling):
    text = yaml.safe_dump(kubeconfig_document(plane, certificate_user(plane, "carol")))
    (path := tmp_path / "config").write_bytes(SPELLINGS[spelling](text))
    assert await whoami_with(path) == await kubectl_whoami(plane, path) == "carol"


async def test_impersonation(plane, kubeconfig):
    extra = {"example.com/Scope": ["a", "b"]}
    user = {"as": "dave", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    path = kubeconfig(certificate_user(plane, "root", ["system:masters"]) | user)
    async with Client.connect(kubeconfig=path) as client:
        info = await user_info(client)
        with pytest.raises(ConfigError, match="cannot impersonate"):
            await client.lend_configuration()
    kubectls = json.loads((await run_kubectl(plane, path, "auth", "whoami", "-ojson")).stdout)
    assert info.to_dict() == kubectls["status"]["userInfo"]
    assert (info.username, info.groups[:2]) == ("dave", ("x", "y"))


async def test_without_tls_it_impersonates_but_sends_no_token(plane, kubeconfig):
    received = []

    async def answer(request):
        received.append(request.headers)
        review = {"kind": "SelfSubjectReview", "apiVersion": "authentication.k8s.io/v1"}
        return web.json_response({**review, "status": {"userInfo": {"username": "dave"}}})

    async with listening("reviews", "127.0.0.1:0", [web.post("/{path:.*}", answer)], 1) as address:
        path = kubeconfig({"token": "hush", "as": "dave"}, {"server": f"http://{address}"})
        await whoami_with(path)
        await kubectl_whoami(plane, path)
    assert len(received) == 2
    for headers in received:
        assert headers["Impersonate-User"] == "dave"
        assert "Authorization" not in headers


def bomb(level):
    lines = [f"a{n + 1}: &a{n + 1} {level.replace('X', f'*a{n}')}" for n in range(40)]
    return "\n".join(["a0: &a0 {k: v}", *lines, "current-context: *a40"])


BAD_FILES = {
    "empty": ("", "has no current-context"),
    "prose": ("hello", "not a kubeconfig"),
    "syntax": ("a: b\nc: [d\ne: f", "not valid YAML at line 3"),
    "binary": ("\0\1\2", "not valid YAML"),
    "tag": ("a: !!bool maybe", "not valid YAML"),
    "no-context": ("current-context: x", "has no context named 'x'"),
    "context-list": ("current-context: [x]", "current-context must be text"),
    "contexts-map": ("current-context: x\ncontexts: {x: y}", "must be a list"),
    "oversize": ("#" * (16 * 1024 * 1024 + 1), "larger than 16 MiB"),
    "many-values": ("[" + "a," * 4_000_000 + "]", "more than 500000 values"),
    "deep": ("[" * 500 + "]" * 500, "nested too deeply"),
    "deep-block": ("- " * 100_000, "nested too deeply"),
    "alias-bomb": (bomb("[X, X, X]"), "more than 500000 values"),
    "merge-bomb": (bomb("{<<: [X, X, X]}"), "more than 500000 values"),
    "alias-loop": ("a: &a {b: *a}", "more than 500000 values"),
}


@pytest.mark.parametrize("case", BAD_FILES)
async def test_a_bad_file_is_named_with_its_fault(tmp_path, case):
    content, message = BAD_FILES[case]
    (path := tmp_path / "config").write_text(content)
    with pytest.raises(ConfigError, match=message) as raised:
        await whoami_with(path)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({}, {"server": None}, "has no server"),
        ({}, {"server": "ftp://127.0.0.1"}, "must have the form https://"),
        ({}, {"server": "https://127.0.0.1:port"}, "not a URL"),
        ({}, {"insecure-skip-tls-verify": "no"}, "insecure-skip-tls-verify"),
        ({}, {"insecure-skip-tls-verify": True}, "both a certificate authority and"),
        ({}, {"certificate-authority": "absent.crt"}, "absent.crt"),
        ({}, {"certificate-authority-data": "bm8="}, "cannot load the TLS files"),
        ({}, {"proxy-url": "socks5://127.0.0.1"}, "only http:// and https:// proxies"),
        ({"token": 123}, {}, r"Expected `str`, got `int` - at `\$.token`"),
        ({"token": "a\nb"}, {}, "line break"),
        ({"tokenFile": "absent"}, {}, "No such file.*absent"),
        ({"exec": {"apiVersion": "v1"}}, {}, "missing required field `command`"),
        ({"as": "a", "as-user-extra": {"k": "v"}}, {}, "as-user-extra"),
        ({"auth-provider": {"name": "azure"}}, {}, "'azure' is not supported"),
    ],
)
async def test_a_bad_setting_is_refused_on_opening(kubeconfig, user, cluster, message):
    with pytest.raises(ConfigError, match=message):
        await Client.connect(kubeconfig=kubeconfig(user, cluster)).__aenter__()


async def test_no_configuration_at_all(tmp_path):
    with pytest.raises(ConfigError, match="no cluster is configured"):
        await whoami_with()
    for path in tmp_path / "absent", tmp_path:
        with pytest.raises(ConfigError, match="cannot read the kubeconfig"):
            await whoami_with(path)


async def test_a_context_whose_user_has_no_entry(plane, tmp_path, caplog):
    (path := tmp_path / "config").write_text(
        json.dumps(kubeconfig_document(plane, {}) | {"users": []})
    )
    async with Client.connect(kubeconfig=path) as client:
        assert b"gitVersion" in await client.request("GET", "/version")
    assert "has no user 'test'" in caplog.text


async def test_names_that_pyyaml_saved_without_quotes_are_still_text(plane, tmp_path, alice):
    text = yaml.safe_dump(kubeconfig_document(plane, {"token": alice}))
    (path := tmp_path / "config").write_text(text.replace(": test", ": 012345678901"))
    assert await whoami_with(path) == "alice"


async def test_a_server_that_is_given_fills_in_for_the_clusters(plane, kubeconfig, alice):
    path = kubeconfig({"token": alice}, {"server": None})
    assert await whoami_with(path, server=plane.server) == "alice"
