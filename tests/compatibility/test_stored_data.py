"""What users stored with the release still opens whole. The files in `release/` never change."""

import gzip
import json
import shutil
from ipaddress import ip_network
from pathlib import Path

import pytest
import yaml

from commands import EXAMPLES, PYINFORMER, finish, kubectl
from kcm import command_line
from kcm_controllers.cloud.static import config
from objects import config_map
from pyinformer import Client, Manager, SharedInformerFactory
from pyinformer.api import Unstructured
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.runtime import Sharding
from pyinformer.testing import Replay
from waiting import eventually

RELEASE = Path(__file__).with_name("release")


async def test_a_recording_replays_to_its_last_state():
    recording = RELEASE / "recording.jsonl.gz"
    header, *lines = map(json.loads, gzip.decompress(recording.read_bytes()).splitlines())
    (kind,), expected = header["kinds"], {}
    for line in lines[:-1]:
        name = line["object"]["metadata"]["name"]
        expected[name] = None if line["type"] == "DELETED" else line["object"]["spec"]
    expected = {name: spec for name, spec in expected.items() if spec is not None}
    async with (
        Replay(recording) as replay,
        Client.connect(kubeconfig=replay.kubeconfig) as client,
        SharedInformerFactory(client) as factory,
    ):
        informer = factory.informer(
            Unstructured.of(f"{kind['group']}/{kind['version']}", kind["kind"])
        )
        await informer.wait_for_sync(30)
        replay.play()
        store = informer.store
        await eventually(lambda: {o.name: o.to_dict()["spec"] for o in store.list()} == expected)
    assert expected


def test_a_kcm_config_file():
    settings = command_line.parse([f"--config={RELEASE / 'kcm-config.yaml'}"])
    aliases = {entry.alias for entry in settings.controllers}
    assert {"deployment", "bootstrapsigner"} <= aliases
    assert "podgc" not in aliases
    assert (
        settings.options.kube_api_qps,
        settings.options.kube_api_burst,
        settings.options.use_service_account_credentials,
    ) == (
        50,
        75,
        True,
    )
    assert settings.leader_election.lease_duration == 90
    assert settings.options.workers_of("deployment") == 7
    assert settings.options.cluster_cidr == (ip_network("10.244.0.0/16"), ip_network("fd00::/48"))
    assert settings.options.cluster_name == "012"
    assert "no controller reads the feature gate Unheard" in settings.warnings


def test_a_static_cloud_config():
    cloud = config.read(RELEASE / "static-cloud.yaml")
    (machine,) = cloud.machines
    hosts = [str(host.address) for host in (*machine.internal_ips, *machine.external_ips)]
    assert (machine.name, hosts) == ("node-1", ["10.0.0.11", "203.0.113.11"])
    assert (machine.instance_type, machine.zone, machine.region) == ("r640", "rack-1", "basement")
    assert (machine.labels, machine.shut_down) == ({"example.com/gpu": "yes"}, False)
    assert [f"{span.first}-{span.last}" for span in cloud.load_balancers.pool] == [
        "192.0.2.16-192.0.2.31",
        "192.0.2.100-192.0.2.110",
    ]
    assert (cloud.routes.table, cloud.routes.protocol) == (254, 77)


async def test_an_operator_still_owns_the_fields_that_it_applied(client, namespace):
    """The release applied as `<manager>/<controller>`, so a field that is dropped now must go."""
    child = config_map("child", namespace)
    earlier = child.replace(data={"kept": "1", "dropped": "2"})
    await client.apply(earlier, field_manager="shop/secret")
    await client.create(Secret(metadata=child.metadata))
    manager = Manager("shop", namespace=namespace)

    @manager.controller(Secret)
    async def reconcile(secret, ctx):
        await ctx.apply(child.replace(data={"kept": "1"}))

    async def has_dropped_the_field():
        return (await client.get(ConfigMap, "child", namespace=namespace)).data == {"kept": "1"}

    async with manager.running(client):
        await eventually(has_dropped_the_field)


async def test_a_replica_shares_the_shards_with_one_of_the_release(client, namespace):
    """The Leases are those of one replica that holds both shards and the tasks."""
    for stored in json.loads((RELEASE / "shard-leases.json").read_text()):
        stored["metadata"] |= {"namespace": namespace, "uid": None, "resourceVersion": None}
        if "leaseDurationSeconds" in stored["spec"]:  # Nothing renews them here.
            stored["spec"]["leaseDurationSeconds"] = 600
        await client.create(Lease.from_dict(stored))
    released = (await client.get(Lease, "shop-tasks", namespace=namespace)).spec.holder_identity
    manager = Manager("shop", namespace=namespace)

    async def give_up(name):
        await client.patch(Lease, name, {"spec": {"holderIdentity": ""}}, namespace=namespace)

    async with manager.running(client, sharding=Sharding(2, namespace=namespace)):
        await give_up("shop-shard-1")
        await give_up("shop-shard-0")
        # It takes only its share, since it knows the other replica for a member.
        (shard,) = await eventually(lambda: manager.shards)
        other = await client.get(Lease, f"shop-shard-{1 - shard}", namespace=namespace)
        assert (other.spec.holder_identity, manager.is_leader) == ("", False)
        await give_up(f"shop-member-{released}")
        await eventually(lambda: manager.shards == {0, 1} and manager.is_leader)


async def write_again(format, directory):
    flags = "--image=web:2", f"--format={format}", "-o", directory
    return await finish(*PYINFORMER, "manifests", EXAMPLES / "web.py", *flags)


def files_in(directory):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_text() for path in found}


@pytest.mark.parametrize("format", ["helm", "kustomize"])
async def test_a_generated_directory_is_written_again_as_a_new_one(format, tmp_path):
    shutil.copytree(RELEASE / f"generated-{format}", tmp_path / "old")
    done = await write_again(format, tmp_path / "old")
    assert (done.code, "kept your" in done.err) == (0, False)
    assert ("have moved" in done.err) == (format == "kustomize")
    await write_again(format, tmp_path / "new")
    assert files_in(tmp_path / "old") == files_in(tmp_path / "new")


async def test_a_changed_kustomization_still_builds_and_holds_no_users_objects(plane, tmp_path):
    directory = shutil.copytree(RELEASE / "generated-kustomize", tmp_path / "deploy")
    top = directory / "kustomization.yaml"
    top.write_text(changed := top.read_text().replace("web-operator-system", "mine"))
    assert (await write_again("kustomize", directory)).code == 0
    assert top.read_text() == changed

    async def built(path):
        documents = yaml.safe_load_all(await kubectl(plane, "kustomize", path))
        return {each["kind"]: each["metadata"] for each in documents}

    operator, setup = await built(directory), await built(directory / "setup")
    assert operator["Deployment"]["namespace"] == setup["Namespace"]["name"] == "mine"
    assert setup.keys() - operator.keys() == {"Namespace", "CustomResourceDefinition"}
