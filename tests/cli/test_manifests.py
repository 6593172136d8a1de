import base64
import os
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from commands import EXAMPLES, PYINFORMER, finish, kubectl
from objects import config_map, install_crd
from pyinformer import Manager
from pyinformer.api import Selector
from pyinformer.api.admissionregistration.v1 import WebhookClientConfig
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta
from pyinformer.client import ApiError
from pyinformer.runtime import Denied, Serving
from pyinformer.runtime.manifests.webhooks import configurations
from pyinformer.testing.control_plane.pki import Authority
from waiting import eventually

SOURCE = """
from typing import Literal
from pyinformer import CustomResource, Finalizer, Manager, Model
from pyinformer.api.core.v1 import ConfigMap, Node, Pod, Secret
from pyinformer.runtime import CacheFilter, Permission

print("loading")

class Spec(Model):
    answer: Literal["y", "n", "on", "1e3", "0o7"] = "n"

class Proxy(CustomResource[Spec, None], group="GROUP", version="v1"): ...

manager = Manager(
    "Big_Operator",
    crds=[Proxy],
    caches=[CacheFilter(Secret, namespace="kube-public")],
    permissions=[Permission(Pod, ["create"], subresource="eviction")],
)
rule = Permission(ConfigMap, ["get"], names=["settings"], namespace="kube-system")

@manager.controller(
    Proxy, owns=[ConfigMap], reads=[Secret, Node], permissions=[rule],
    finalizer=Finalizer("example.com/x", None),
)
async def reconcile(proxy, ctx): ...

@manager.mutating(Pod, selector="app in (a,b)")
async def inject(pod, admission): ...

@manager.validating(Proxy)
async def check(proxy, admission): ...
"""


def rules_in(text):
    return {
        (each["metadata"].get("namespace"), *rule["resources"], *rule.get("resourceNames", ())): (
            " ".join(rule["verbs"])
        )
        for each in yaml.safe_load_all(text)
        if not each["metadata"]["name"].endswith("-metrics-auth")
        for rule in each.get("rules", ())
    }


def test_rbac_is_what_the_declarations_need(command):
    home = "big-operator-system"
    assert rules_in(command("manifests", "big:manager")[1]) == {
        (None, "proxies"): "get list patch watch",
        (None, "proxies/finalizers"): "update",
        (None, "configmaps"): "create delete get list patch update watch",
        (None, "nodes"): "get list watch",
        (None, "pods/eviction"): "create",
        (None, "events"): "create patch",
        ("kube-public", "secrets"): "get list watch",
        ("kube-system", "configmaps", "settings"): "get",
        (home, "leases"): "create",
        (home, "leases", "big-operator"): "get update",
    }


def test_a_manager_of_one_namespace_needs_little_outside_it(command):
    _, text, _ = command("manifests", "big.py", "--watch-namespace=shop", "-n", "shop")
    assert [rule for rule in rules_in(text) if rule[0] != "shop"] == [
        (None, "nodes"),
        ("default", "events"),
        ("kube-public", "events"),
        ("kube-public", "secrets"),
        ("kube-system", "configmaps", "settings"),
    ]
    assert "--watch-namespace=shop" in text
    assert "kind: Namespace" not in text


def test_a_list_of_namespaces_gets_a_role_in_each_and_no_other(command):
    _, text, _ = command("manifests", "big.py", "--watch-namespace=a", "--watch-namespace=b")
    rules = rules_in(text)
    assert [rule for rule in rules if rule[0] is None] == [(None, "nodes")]
    assert rules["a", "proxies"] == rules["b", "proxies"] == "get list patch watch"
    assert text.count("--watch-namespace=") == 2
    hooks = (hook for each in yaml.safe_load_all(text) for hook in each.get("webhooks", ()))
    assert {str(h["namespaceSelector"]["matchExpressions"][0]["values"]) for h in hooks} == {
        "['a', 'b']"
    }


def test_a_namespace_selector_reaches_the_rbac_the_command_and_the_webhooks(command):
    _, text, _ = command("manifests", "big.py", "--watch-namespace-selector=team=x")
    assert rules_in(text)[None, "namespaces"] == "list watch"
    assert "--watch-namespace-selector=team=x" in text
    assert text.count("key: team") == 2
    both = "--watch-namespace=a", "--watch-namespace-selector=team=x"
    assert "not allowed with" in command("manifests", "big.py", *both)[2]


async def test_the_server_takes_everything(command, plane, client, namespace, tmp_path):
    strict = {"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}
    await client.patch(Namespace, namespace, strict)
    for kind in "Issuer", "Certificate":
        await install_crd(client, "cert-manager.io", kind, f"{kind.lower()}s")
    _, text, _ = command("manifests", "big", "--namespace", namespace, "--image", "big:1")
    applied = await kubectl(plane, "create", "--dry-run=server", "-oyaml", "-f-", stdin=text)
    objects = {each["kind"]: each for each in yaml.safe_load_all(applied)}

    schema = objects["CustomResourceDefinition"]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert schema["properties"]["spec"]["properties"]["answer"]["default"] == "n"
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["command"][:4] == [
        "pyinformer",
        "run",
        "big:manager",
        "--leader-elect",
    ]
    assert pod["containers"][0]["lifecycle"] == {"preStop": {"sleep": {"seconds": 10}}}
    assert pod["terminationGracePeriodSeconds"] == 10 + 3 * 10 + 5
    assert pod["volumes"][1]["secret"]["secretName"] == objects["Certificate"]["spec"]["secretName"]
    (inject,) = objects["MutatingWebhookConfiguration"]["webhooks"]
    assert inject["clientConfig"]["service"]["name"] == objects["Service"]["metadata"]["name"]
    assert inject["namespaceSelector"]["matchExpressions"][0]["values"] == [
        "kube-system",
        namespace,
    ]
    assert objects["ValidatingWebhookConfiguration"]["webhooks"][0]["namespaceSelector"] == {}


def test_a_ca_of_ones_own_replaces_cert_manager(command, tmp_path):
    certificate = Authority(tmp_path, "ca").certificate.read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "both").write_bytes(
        b"\xef\xbb\xbf" + certificate + (tmp_path / "ca.key").read_bytes()
    )
    _, text, _ = command("manifests", "big", "--ca-bundle", "both")
    assert "cert-manager" not in text
    bundle = list(yaml.safe_load_all(text))[-1]["webhooks"][0]["clientConfig"]["caBundle"]
    assert base64.b64decode(bundle).split() == certificate.split()


async def test_a_pod_whose_secret_lags_behind_a_renewal_is_still_trusted(
    command, client, namespace, tmp_path
):
    documents = list(yaml.safe_load_all(command("manifests", "big")[1]))
    specs = {(each["kind"], each["metadata"]["name"]): each.get("spec") for each in documents}
    injected = documents[-1]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    issuer = specs["Issuer", specs["Certificate", injected.partition("/")[2]]["issuerRef"]["name"]]
    asked = specs["Certificate", issuer["ca"]["secretName"]]
    assert (asked["isCA"], asked["secretName"]) == (True, issuer["ca"]["secretName"])
    assert specs["Issuer", asked["issuerRef"]["name"]] == {"selfSigned": {}}

    authority = Authority(tmp_path, asked["commonName"])
    authority.issue("tls", "webhook")
    first = x509.load_pem_x509_certificate(authority.certificate.read_bytes())
    key = load_pem_private_key(authority.certificate.with_suffix(".key").read_bytes(), None)
    assert asked["privateKey"] == {"rotationPolicy": "Never"}
    times = first.not_valid_before_utc, first.not_valid_after_utc + timedelta(days=1)
    renewed = x509.CertificateBuilder(
        first.issuer, first.subject, key.public_key(), 2, *times, list(first.extensions)
    ).sign(key, SHA256())
    manager = Manager(namespace, namespace=namespace)

    @manager.validating(ConfigMap)
    async def check(config, admission):
        raise Denied("it was reached")

    def reach(path):
        url = f"https://{manager.addresses['webhooks']}{path}"
        return WebhookClientConfig(url=url, ca_bundle=renewed.public_bytes(Encoding.PEM))

    async def answer():
        try:
            await client.create(config_map("c", namespace), dry_run=True)
        except ApiError as error:
            return str(error)

    serving = Serving(webhooks="127.0.0.1:0", certificates=tmp_path)
    async with manager.running(client, serving=serving):
        (hook,) = configurations(manager.spec, ObjectMeta(name=namespace), reach, [])
        await client.create(hook)
        try:
            assert "it was reached" in await eventually(answer)
        finally:
            await client.delete(type(hook), namespace)


def test_crds_only(command):
    (crd,) = yaml.safe_load_all(command("manifests", "big", "--crds-only")[1])
    assert crd["metadata"]["name"] == f"proxies.{command.group}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("manifests absent:manager", "there is no module 'absent'"),
        ("manifests absent.py", "there is no file 'absent.py'"),
        ("manifests big:rule", "no Manager named 'rule'; did you mean big:manager?"),
        ("manifests ../big", "is not of the form web:manager"),
        ("manifests big -n Shop", "'Shop' is not the name of a namespace"),
        ("manifests big --ca-bundle big.py", "holds no PEM certificate"),
        ("manifests big --ca-bundle /dev/zero", "larger than 1 MiB"),
        ("explain web", "not of the form deployment/web"),
        ("explain web/a --address 80", "not an address"),
        ("new Web", "lower-case letters"),
        ("new json", "try json-operator"),
        ("new big.py/shop", "cannot create big.py/shop: Not a directory"),
    ],
)
def test_mistakes_are_named(command, arguments, message):
    code, out, err = command(*arguments.split())
    assert (bool(code), out) == (True, "")
    assert message in err


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("operator.py", "operator.py", "another module is called 'operator'; rename operator.py"),
        ("operator.py", "operator", "another module is called 'operator'; rename operator.py"),
        ("web.v2.py", "web.v2.py", "rename it without the extra '.'"),
    ],
)
def test_a_file_that_cannot_be_imported_by_its_name(command, tmp_path, file, target, message):
    (tmp_path / "big.py").rename(tmp_path / file)
    code, _, err = command("manifests", target)
    assert (code, message in err) == (1, True)


def test_a_type_with_no_schema_is_named(command, tmp_path):
    (tmp_path / "big.py").write_text(
        SOURCE.replace("GROUP", "a.b").replace("answer: ", "answer: dict[int, str] | ")
    )
    code, _, err = command("manifests", "big")
    assert (code, "Proxy.spec.answer" in err) == (1, True)


FOREIGN = """
from pyinformer import CustomResource, Manager
from pyinformer.api import Unstructured

class Virus(CustomResource[None, None], group="example.com", version="v1"): ...

manager = Manager("foreign", crds=[Virus])
reads = [
    Unstructured.of("monitoring.coreos.com/v1", "Prometheus"),
    Unstructured.of("example.org/v1", "Octopus", plural="octopodes"),
    Unstructured.of("example.com/v1", "Virus"),
    Unstructured.of("v1", "Endpoints"),
]

@manager.controller(Virus, reads=reads)
async def reconcile(virus, ctx): ...
"""


async def test_only_a_guessed_plural_of_anothers_kind_is_warned_of(tmp_path):
    (tmp_path / "foreign.py").write_text(FOREIGN)
    done = await finish(*PYINFORMER, "manifests", "foreign.py", cwd=tmp_path)
    role, _ = (each for each in yaml.safe_load_all(done.out) if each["kind"] == "ClusterRole")
    plurals = {name for rule in role["rules"] for name in rule["resources"]}
    assert plurals == {"prometheuses", "octopodes", "virus", "endpoints", "events"}
    (warning,) = done.err.splitlines()
    assert "guessed the plural 'prometheuses' for monitoring.coreos.com/v1 Prometheus" in warning


@pytest.mark.parametrize("flag", ["--watch-namespace-selector", "--namespace", "--image"])
def test_the_last_value_of_a_flag_holds(command, flag):
    twice = command("manifests", "big", flag, "a", flag, "b")
    assert twice[:2] == (0, command("manifests", "big", flag, "b")[1])


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"{each} big --watch-namespace" for each in ("run", "dev", "manifests")),
        *(f"{each} big --watch-namespace-selector" for each in ("run", "dev", "manifests")),
        "manifests big -n",
        "manifests big --image",
        "manifests big --format=helm -o",
        "run big --leader-elect-namespace",
        "run big --context",
        "run big --kubeconfig",
        "explain web/a -n",
    ],
)
def test_an_empty_value_is_refused(command, arguments):
    code, out, err = command(*arguments.split(), "")
    assert (code, out) == (2, "")
    assert re.search("is empty; for .*, leave (it|the flag) out", err)


@pytest.mark.parametrize(
    "options",
    [
        {"namespace": ""},
        {"namespaces": iter([])},
        *({"namespace_selector": each} for each in ("", " ", {}, LabelSelector(), Selector())),
    ],
)
def test_a_manager_follows_every_namespace_only_if_none_is_given(options):
    with pytest.raises(ValueError, match="leave it out"):
        Manager("test", **options)


UNDECIDED = """
from pyinformer import CustomResource, Manager

class Own(CustomResource[None, None], group="a.b", version="v1"): ...
class Theirs(CustomResource[None, dict], group="c.d", version="v1", storage=True, OPTIONS): ...
class Older(CustomResource[None, dict], group="c.d", version="v0", kind="Theirs", OPTIONS): ...

manager = Manager("m", crds=CRDS)
"""
CONTROLLED = """
@manager.controller(Theirs)
async def reconcile(obj, ctx): ...
"""
CONVERTED = """
manager.conversion(Theirs, Older)(print)
manager.conversion(Older, Theirs)(print)
"""


def declare(use, crds, options=""):
    Path("big.py").write_text(UNDECIDED.replace("CRDS", crds).replace("OPTIONS", options) + use)


@pytest.mark.parametrize(
    ("use", "crds", "flags", "listed"),
    [
        (CONTROLLED, "None", "", "Theirs"),
        (CONTROLLED, "[]", "--crds-only", "Theirs"),
        (CONTROLLED, "[Own]", "--format=helm -o out", "Own, Theirs"),
        (CONVERTED, "None", "--format=kustomize -o out", "Theirs, Older"),
    ],
    ids=["yaml", "crds", "helm", "kustomize"],
)
def test_a_kind_that_may_be_anothers_stops_the_command(command, use, crds, flags, listed):
    declare(use, crds)
    code, out, err = command("manifests", "big", *flags.split())
    assert (code, out, Path("out").exists()) == (1, "", False)
    assert f"crds=[{listed}]" in err
    assert "external=True" in err


@pytest.mark.parametrize("use", [CONTROLLED, CONVERTED], ids=["controlled", "converted"])
def test_only_the_listed_kinds_are_printed(command, use):
    declare(use, "[Own]", "external=True")
    (crd,) = yaml.safe_load_all(command("manifests", "big", "--crds-only")[1])
    assert crd["metadata"]["name"] == "owns.a.b"


@pytest.mark.parametrize("use", [CONTROLLED, CONTROLLED.replace("controller", "daemon")], ids="cd")
def test_a_status_without_a_subresource_needs_a_patch_of_the_object(command, use):
    declare(use, "[]", "external=True, plural='theirs', status_subresource=False")
    rules = rules_in(command("manifests", "big")[1])
    assert {key: verbs for key, verbs in rules.items() if key[1].startswith("theirs")} == {
        (None, "theirs"): "get list patch watch"
    }


def test_a_reader_that_leaves_early_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = [*PYINFORMER, "manifests", EXAMPLES / "web.py"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


async def test_shards_take_the_place_of_leader_election():
    flags = "--shards=16", "--shard-by=name", "--replicas=5"
    done = await finish(*PYINFORMER, "manifests", EXAMPLES / "web.py", *flags)
    (deployment,) = (d for d in yaml.safe_load_all(done.out) if d["kind"] == "Deployment")
    command = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    assert deployment["spec"]["replicas"] == 5
    assert {*flags[:2], "--leader-elect"} & {*command} == {*flags[:2]}


@pytest.mark.parametrize(
    "flag", ["--shards=0", "--shards=1025", "--shard-by=name", "--replicas=-1"]
)
def test_a_bad_number_of_shards_or_replicas_is_refused(flag, command):
    code, _, err = command("manifests", "big", flag)
    assert code == 2
    assert flag.partition("=")[0][2:] in err.splitlines()[-1]
