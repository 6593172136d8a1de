"""The chart and the kustomization, as the real helm and kubectl read them."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from commands import finish, kubectl
from pyinformer.api import Unstructured
from pyinformer.api.apiextensions.v1 import CustomResourceDefinition
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.api.rbac.v1 import Role
from pyinformer.client import NotFound
from pyinformer.runtime.manifests import manifests
from pyinformer.testing.control_plane.pki import Authority

SOURCE = r'''
from typing import Literal
from pyinformer import CustomResource, Manager, Model
from pyinformer.api.core.v1 import Pod

class OldSpec(Model):
    """Takes {{ .Values.image }}, {{{ fail "x" }}}, {{- `a` -}} and $(HOME) in big-system.

    ---
    Grüße 🙂
    """
    answer: Literal["y", "n", "1e3", "0o7", "<no value>", "{{ \"<no value>\" }}\n🙂"] = "n"

class Spec(Model):
    answer: str = "{{"

class Old(CustomResource[OldSpec, None], group="GROUP", version="v1beta1", kind="Proxy"): ...
class Proxy(CustomResource[Spec, None], group="GROUP", version="v1", storage=True): ...

manager = Manager("big", crds=[Proxy])

@manager.controller(Proxy)
async def reconcile(proxy, ctx): ...

@manager.conversion(Old, Proxy)
def upgrade(old): ...

@manager.conversion(Proxy, Old)
def downgrade(proxy): ...

@manager.mutating(Pod, selector="only=pods-of-this-test")
async def inject(pod, admission): ...

@manager.validating(Proxy)
async def check(proxy, admission): ...
'''
WATCHED = "--watch-namespace=shop", "--watch-namespace=blog"
REGION = {"name": "REGION", "value": "{{ north }}"}
both_formats = pytest.mark.parametrize("format", ["helm", "kustomize"])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def objects_in(text):
    documents = list(filter(None, yaml.safe_load_all(text)))
    objects = {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each
        for each in documents
    }
    assert len(objects) == len(documents)
    return objects


async def kustomized(plane, directory):
    built = [await kubectl(plane, "kustomize", each) for each in (f"{directory}/setup", directory)]
    return objects_in("\n---\n".join(built))


@pytest.fixture
def render(helm, plane):
    """The objects that the directory `out` gives for a namespace."""

    async def render(format, namespace):
        if format == "kustomize":
            for top in "out/kustomization.yaml", "out/setup/kustomization.yaml":
                edit(top, "namespace: big-system", f"namespace: '{namespace}'")
            objects = await kustomized(plane, "out")
            assert objects.pop(("Namespace", None, namespace))
            return objects
        objects = objects_in(await helm("template", "out", "-n", namespace))
        (crd,) = (each for key, each in objects.items() if key[0] == "CustomResourceDefinition")
        assert crd["metadata"]["annotations"].pop("helm.sh/resource-policy") == "keep"
        crd["metadata"] = {key: value for key, value in crd["metadata"].items() if value}
        return objects

    return render


@both_formats
@pytest.mark.parametrize(
    ("namespace", "flags"),
    [
        ("big-system", ["--image=localhost:5000/big:1.10"]),
        ("elsewhere", [*WATCHED, f"--image=localhost:5000/big@sha256:{'0' * 64}"]),
        ("shop", [*WATCHED, "--image=localhost:5000/big"]),
        ("elsewhere", ["--watch-namespace=big-system", "--ca-bundle=ca.crt"]),
        ("123", ["--watch-namespace-selector=team=x"]),
    ],
)
async def test_the_objects_are_the_plain_formats(command, render, format, namespace, flags):
    Authority(Path(), "ca")
    assert command("manifests", "big", *flags, f"--format={format}", "-o", "out")[0] == 0
    plain = command("manifests", "big", *flags, "-n", namespace)[1]
    assert all(text in plain for text in ("{{{ fail", "<no value>", "path: /convert"))
    assert await render(format, namespace) == objects_in(plain)


async def test_a_namespace_that_was_named_is_not_created(command, plane):
    command("manifests", "big", "-n", "shop", "--format=kustomize", "-o", "out")
    plain = command("manifests", "big", "-n", "shop")[1]
    assert await kustomized(plane, "out") == objects_in(plain)


@both_formats
@pytest.mark.parametrize("has_env", [False, True])
async def test_values_and_further_objects(command, render, monkeypatch, format, has_env):
    def with_more(*arguments, namespace, **options):
        home = namespace or "big-system"
        env = [{"name": "PEER", "value": f"peer.{home}.svc"}]
        for obj in manifests(*arguments, namespace=namespace, **options):
            if isinstance(obj, Deployment) and has_env:
                document = obj.to_dict()
                document["spec"]["template"]["spec"]["containers"][0]["env"] = env
                obj = Deployment.from_dict(document)
            yield obj
        metadata = {"name": "more", "namespace": home}
        yield ConfigMap.from_dict({"metadata": metadata, "data": {"a.flag": f"--home={home}"}})

    monkeypatch.setattr("pyinformer.cli.manifests.manifests", with_more)
    command("manifests", "big", f"--format={format}", "-o", "out")
    edit("out/values.yaml", "latest", "v2")
    replicas = "replicaCount" if format == "helm" else "replicas"
    edit("out/values.yaml", f"{replicas}: 2", f"{replicas}: 0")
    edit("out/values.yaml", "128Mi", "1Gi")
    unset = "env: []" if format == "helm" else "# env:"
    edit("out/values.yaml", unset, f"env: {json.dumps([REGION])}")
    objects = await render(format, "home")

    spec = objects["Deployment", "home", "big"]["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    assert (spec["replicas"], container["image"]) == (0, "big:v2")
    assert container["resources"] == {"requests": {"cpu": "50m", "memory": "1Gi"}}
    assert REGION in container["env"]
    assert ({"name": "PEER", "value": "peer.home.svc"} in container["env"]) == has_env
    assert objects["ConfigMap", "home", "more"]["data"] == {"a.flag": "--home=home"}


async def test_helm_installs_upgrades_and_leaves_the_crd(command, helm, client, namespace):
    Authority(Path(), "ca")
    flags = f"--watch-namespace={namespace}", "--ca-bundle=ca.crt"
    command("manifests", "big", *flags, "--format=helm", "-o", "out")
    await helm("lint", "--strict", "out")
    crd_name = f"proxies.{command.group}"
    await helm("install", "big", "out", "-n", namespace)
    try:
        await helm("upgrade", "big", "out", "-n", namespace, "--set=replicaCount=3")
        assert (await client.get(Deployment, "big", namespace=namespace)).spec.replicas == 3
        assert len(await client.list(Role, namespace=namespace)) == 2
    finally:
        await helm("uninstall", "big", "-n", namespace)
    assert not await client.list(Role, namespace=namespace)
    crd = await client.get(CustomResourceDefinition, crd_name)
    await client.delete(CustomResourceDefinition, crd_name)
    assert crd.spec.conversion.webhook.client_config.service.namespace == namespace


def contents():
    return {str(path): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@both_formats
def test_writing_again_keeps_what_is_the_users(command, format):
    arguments = "manifests", "big", f"--format={format}", "-o", "out"
    command(*arguments)
    first = contents()
    command(*arguments)
    assert contents() == first

    (issuer,) = Path("out").rglob("issuer.yaml")
    copy = Path(shutil.copy(issuer, issuer.with_name("mine.yaml")))
    (deployment,) = Path("out").rglob("deployment.yaml")
    deployment.write_bytes(b"\xef\xbb\xbf" + deployment.read_bytes().replace(b"\n", b"\r\n"))
    Authority(Path(), "ca")
    assert command(*arguments, "--ca-bundle=ca.crt", "--image=big:v2")[0] == 0
    assert (issuer.exists(), copy.exists()) == (False, True)
    edit("out/values.yaml", "v2", "mine")
    code, _, err = command(*arguments, "--image=big:3")
    assert (code, "kept your out/values.yaml" in err) == (0, True)
    assert "mine" in Path("out/values.yaml").read_text()

    edit(issuer, "selfSigned", "ca")
    before = contents()
    for flags in ["--watch-namespace=a"], ["--ca-bundle=ca.crt"]:
        code, _, err = command(*arguments, *flags)
        assert (code, f"would lose what you have in {issuer};" in err) == (1, True)
        assert contents() == before


def test_another_charts_directory_is_refused(command):
    Path("out").mkdir()
    Path("out/Chart.yaml").write_bytes(b"name: \xff")
    code, _, err = command("manifests", "big", "--format=helm", "-o", "out")
    assert (code, "out/Chart.yaml" in err) == (1, True)
    assert contents() == {"out/Chart.yaml": b"name: \xff"}


def test_the_formats_do_not_share_a_directory(command):
    command("manifests", "big", "--format=helm", "-o", "out")
    before = contents()
    code, _, err = command("manifests", "big", "--format=kustomize", "-o", "out")
    assert (code, "out/values.yaml" in err, contents()) == (1, True, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--format=helm", "needs --output"),
        ("-o out", "--output is for --format helm or kustomize"),
        ("--format=helm -o out -n shop", "give -n to helm"),
        ("--format=kustomize -o out --crds-only", "--crds-only is for --format yaml"),
        ("--format=helm -o out --operator-only", "--operator-only is for --format yaml"),
        ("--format=helm -o out --monitoring", "--monitoring is for --format yaml"),
        ("--format=helm -o big.py", "cannot write big.py: File exists"),
    ],
)
def test_mistakes_are_named(command, arguments, message):
    code, out, err = command("manifests", "big", *arguments.split())
    assert (bool(code), out, Path("out").exists()) == (True, "", False)
    assert message in err


async def test_the_guides_kustomization_for_another_environment(command, plane):
    guide = (Path(__file__).parents[2] / "docs/guides/shipping.md").read_text()
    command("manifests", "big", *WATCHED, "--format=kustomize", "-o", "deploy")
    Path("staging/setup").mkdir(parents=True)
    for path, text in re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", guide):
        Path(path).write_text(text)
    plain = command("manifests", "big", *WATCHED, "-n", "staging")[1]
    assert await kustomized(plane, "staging") == objects_in(plain)


async def test_writing_again_gives_setup_the_namespace_of_a_changed_top(command, plane):
    arguments = "manifests", "big", "--format=kustomize", "-o", "out"
    command(*arguments)
    edit("out/kustomization.yaml", "namespace: big-system", "namespace: mine")
    assert command(*arguments)[0] == 0
    objects = await kustomized(plane, "out")
    assert objects.pop(("Namespace", None, "mine"))
    assert objects == objects_in(command("manifests", "big", "-n", "mine")[1])

    edit("out/kustomization.yaml", "namespace: mine", "namespace: [")
    code, _, err = command(*arguments)
    assert (code, "out/kustomization.yaml is not valid YAML" in err) == (1, True)


PLAIN = """
from pyinformer import CustomResource, Manager, Model
from pyinformer.api.core.v1 import PodTemplateSpec

class Spec(Model):
    size: int = 1
FIELDS
class Shop(CustomResource[Spec, None], group="GROUP", version="v1"): ...

manager = Manager("NAME", crds=[Shop])
"""


@pytest.fixture
def plain(command, namespace):
    """Declares a manager with a name of its own, and gives the name of its CRD."""

    def plain(templates=0):
        fields = "".join(f"    pod{n}: PodTemplateSpec | None = None\n" for n in range(templates))
        source = PLAIN.replace("GROUP", command.group).replace("NAME", namespace)
        Path("big.py").write_text(source.replace("FIELDS", fields))
        return f"shops.{command.group}"

    return plain


async def run_printed_steps(plane, printed):
    for step in re.findall(r"(?m)^  kubectl (.*)", printed):
        await kubectl(plane, *step.split())


@pytest.mark.parametrize("format", ["yaml", "kustomize"])
async def test_removing_the_operator_leaves_users_objects(
    command, plain, plane, client, namespace, format
):
    crd, home = plain(), f"{namespace}-system"
    if format == "yaml":
        await kubectl(plane, "apply", "-f-", stdin=command("manifests", "big")[1])
    else:
        await run_printed_steps(
            plane, command("manifests", "big", "--format=kustomize", "-oout")[1]
        )
    await kubectl(plane, "wait", "--for=condition=Established", f"crd/{crd}")
    kind = Unstructured.of(f"{command.group}/v1", "Shop")
    shop = await client.create(kind.from_dict({"metadata": {"name": "s", "namespace": home}}))
    assert await client.get(Deployment, namespace, namespace=home)

    if format == "yaml":
        await kubectl(
            plane, "delete", "-f-", stdin=command("manifests", "big", "--operator-only")[1]
        )
    else:
        await kubectl(plane, "delete", "-k", "out")
    with pytest.raises(NotFound):
        await client.get(Deployment, namespace, namespace=home)
    assert await client.get(kind, "s", namespace=home) == shop
    for kept in await client.get(CustomResourceDefinition, crd), await client.get(Namespace, home):
        assert kept.metadata.deletion_timestamp is None


@pytest.mark.parametrize("templates", [4, 5])
async def test_the_command_says_when_an_apply_must_be_server_side(command, plain, plane, templates):
    plain(templates)
    _, out, err = command("manifests", "big", "--crds-only")
    trial = "apply", "--dry-run=server", "-f-"
    config = f"--kubeconfig={plane.kubeconfig}", "--cache-dir=cache"
    tried = await finish(plane.binary("kubectl"), *config, *trial, stdin=out)
    assert ("Too long" in tried.err, "--server-side" in err) == (templates == 5,) * 2
    await kubectl(plane, *trial, "--server-side", stdin=out)


@both_formats
async def test_a_large_crd_is_installed(command, plain, plane, helm, client, namespace, format):
    crd = plain(6)
    _, out, err = command("manifests", "big", f"--format={format}", "-o", "out")
    if format == "helm":
        await helm("install", "big", "out", "-n", namespace)
    else:
        assert "--server-side" in err
        await run_printed_steps(plane, out)
    await client.delete(CustomResourceDefinition, crd)
