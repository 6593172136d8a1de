"""Operators in pods, deployed from what `pyinformer manifests` prints.

Their images are kcm's, which has pyinformer, with the operator's module added.
"""

import asyncio
import json
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
import yaml

from database.kinds import AlphaDatabase, Database
from pyinformer.api.core.v1 import ConfigMap, Pod
from pyinformer.client import ApiError, Forbidden
from pyinformer.testing import eventually
from real_workloads import WAIT, await_rollout, local_volumes
from tools.e2e import images, postgres
from tools.e2e.commands import run, wait_for
from tools.image import recipe

EXAMPLES = Path(__file__).parents[2] / "examples"
RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"


@contextmanager
def deployed(cluster, source, name, *flags):
    """Deploys the module or package `source`, whose manager is called `name`."""
    image = f"{images.REPOSITORY}/{name}:1"
    with images.building(image, {}, base=images.kcm()) as root:
        (root / recipe.SITE_PACKAGES).mkdir(parents=True)
        copy = shutil.copytree if source.is_dir() else shutil.copy
        copy(source, root / recipe.SITE_PACKAGES / source.name)
    cluster.load(images.archive_of(image))
    with chdir(source.parent):
        manifests = run("pyinformer", "manifests", source.stem, f"--image={image}", *flags)
    cluster.kubectl("apply", "--filename=-", stdin=manifests)
    yield f"{name}-system"
    cluster.kubectl("delete", "--filename=-", "--wait=false", stdin=manifests)


async def test_the_scaffolded_operator(cluster, client, namespace, tmp_path):
    with chdir(tmp_path):
        run("pyinformer", "new", "greeter")

    async def has_greeted(whom):
        written = await client.get(ConfigMap, "hello", namespace=namespace)
        assert written.data == {"text": f"Hello, {whom}!"}
        return True

    def greet(whom):
        greeting = {"apiVersion": "greeter.example.com/v1", "kind": "Greeting"}
        greeting |= {"metadata": {"name": "hello"}, "spec": {"whom": whom}}
        cluster.kubectl("-n", namespace, "apply", "--filename=-", stdin=json.dumps(greeting))

    with deployed(cluster, tmp_path / "greeter/greeter.py", "greeter") as home:
        await_rollout(cluster, home, "deployment/greeter")
        greet("world")
        await eventually(lambda: has_greeted("world"), WAIT)
        await client.delete(ConfigMap, "hello", namespace=namespace)
        await eventually(lambda: has_greeted("world"), WAIT)

        (first,) = await client.list(Pod, namespace=home)
        assert first.status.container_statuses[0].restart_count == 0
        logged = map(json.loads, cluster.kubectl("-n", home, "logs", first.name).splitlines())
        assert {line["level"].lower() for line in logged} <= {"info", "warning"}
        cluster.kubectl("-n", home, "delete", "pod", first.name)
        greet("successor")
        await eventually(lambda: has_greeted("successor"), WAIT)


@pytest.fixture(scope="module")
def database_operator(cluster, tmp_path_factory):
    """Its webhooks have a certificate of the test's own, since there is no cert-manager."""
    name = "database-operator"
    directory = tmp_path_factory.mktemp("webhook")
    certificate, key = directory / "tls.crt", directory / "tls.key"
    run(
        *(postgres.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-noenc"),
        *("-subj", "/CN=webhook", "-out", certificate, "-keyout", key),
        *("-addext", f"subjectAltName=DNS:{name}-webhook.{name}-system.svc"),
    )
    with deployed(cluster, EXAMPLES / "database", name, f"--ca-bundle={certificate}") as home:
        secret = "secret", "tls", f"{name}-webhook", f"--cert={certificate}", f"--key={key}"
        cluster.kubectl("-n", home, "create", *secret)
        cluster.control_plane.load(postgres.image())
        await_rollout(cluster, home, f"deployment/{name}")
        # kube-proxy learns of the webhook's endpoints a moment after its pods are ready.
        trial = "create", "--dry-run=server", "--filename", EXAMPLES / "database/sample.yaml"
        wait_for("the webhook", lambda: cluster.kubectl(*trial))
        yield home


async def test_the_database_operator(cluster, client, namespace, database_operator):
    def kubectl(*arguments, **options):
        return cluster.kubectl(f"--namespace={namespace}", *arguments, **options)

    def sql(statement):
        """Logs in through the Service, with the password that the operator made."""
        script = 'PGPASSWORD=$POSTGRES_PASSWORD psql -h "$0" -U postgres -Atc "$1"'
        host = f"shop.{namespace}.svc"
        return wait_for(
            host, lambda: kubectl("exec", "shop-0", "--", "sh", "-c", script, host, statement)
        )

    async def is_healthy():
        conditions = (await client.get(Database, "shop", namespace=namespace)).status.conditions
        assert {each.type for each in conditions if each.status == "True"} >= {"Ready", "Healthy"}

    cluster.kubectl("label", "namespace", namespace, RESTRICTED)
    storage = await local_volumes(client, [cluster.control_plane] * 2)
    config, sample = yaml.safe_load_all((EXAMPLES / "database/sample.yaml").read_text())
    sample["spec"] |= {"image": postgres.NAME, "storage": {"className": storage}}
    kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all([config, sample]))
    await eventually(is_healthy, WAIT)
    sql("CREATE TABLE orders AS SELECT 'three teapots' AS item")
    assert sql("SHOW max_connections") == "50\n"

    upgrade = {"spec": {"image": "postgres:18"}}
    with pytest.raises(Forbidden, match="PostgreSQL 18 cannot read the data of 17"):
        await client.patch(Database, "shop", upgrade, namespace=namespace)
    converted = await client.get(AlphaDatabase, "shop", namespace=namespace)
    assert (converted.spec.disk_class, converted.spec.backups) == (storage, True)

    change = {"data": {"postgresql.conf": "max_connections = 60"}}
    await client.patch(ConfigMap, "shop-config", change, namespace=namespace)
    await eventually(lambda: sql("SHOW max_connections") == "60\n", WAIT)
    assert sql("SELECT item FROM orders") == "three teapots\n"

    kubectl("delete", "database/shop", f"--timeout={WAIT}s")
    (dump,) = cluster.control_plane.path("/var/lib/volumes").glob(f"{storage}-*/*.sql")
    assert "three teapots" in dump.read_text()
    kubectl("wait", "--for=delete", "pod/shop-0", "pvc/data-shop-0", f"--timeout={WAIT}s")


async def test_webhooks_answer_throughout_an_update(cluster, client, namespace, database_operator):
    """Each request is for the older version, so it needs both of the operator's webhooks."""
    metadata = {"name": "trial", "namespace": namespace}
    trial = AlphaDatabase.from_dict({"metadata": metadata, "spec": {}})
    old = [f"pod/{pod.name}" for pod in await client.list(Pod, namespace=database_operator)]

    def update():
        cluster.kubectl("-n", database_operator, "rollout", "restart", "deployment")
        cluster.kubectl("-n", database_operator, "wait", "--for=delete", *old, f"--timeout={WAIT}s")

    updating, failures = asyncio.create_task(asyncio.to_thread(update)), []
    while not updating.done():
        try:
            await client.create(trial, dry_run=True)
        except ApiError as error:
            failures.append(str(error))
        await asyncio.sleep(0.02)
    await updating
    assert failures == []
