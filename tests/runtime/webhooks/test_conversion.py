import asyncio
import ssl

import aiohttp
import pytest

from pyinformer import CustomResource, Manager, Model
from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import ServerError
from pyinformer.runtime import Serving
from pyinformer.runtime.crds import DefinitionError
from pyinformer.runtime.manifests import manifests
from pyinformer.testing import assert_round_trip
from pyinformer.testing.webhooks import loopback_certificates, running_with_webhooks
from waiting import eventually

GROUP = "conversion.example.com"


class Status(Model):
    seen: int = 0


class TankSpec(Model):
    litres: int
    colour: str = "grey"


class OldSpec(Model):
    volume: str
    colour: str = "grey"


class Tank(CustomResource[TankSpec, Status], group=GROUP, version="v1", storage=True): ...


class Beta(CustomResource[TankSpec, Status], group=GROUP, version="v1beta1", kind="Tank"): ...


class Old(CustomResource[OldSpec, Status], group=GROUP, version="v1alpha1", kind="Tank"): ...


def upgrade(old):
    return Tank(spec=TankSpec(litres=int(old.spec.volume[:-1] or 0), colour=old.spec.colour))


def downgrade(new):
    return Old(spec=OldSpec(volume=f"{new.spec.litres}l", colour=new.spec.colour))


def converting(up=upgrade, down=downgrade, **options):
    manager = Manager("tanks", **{"crds": [Tank], **options})
    manager.conversion(Old, Tank)(up)
    manager.conversion(Tank, Old)(down)
    return manager


async def test_the_server_converts_between_all_versions(client, namespace, tmp_path, caplog):
    manager = converting(crds=[Tank, Beta], namespace=namespace)

    @manager.controller(Tank)
    async def reconcile(tank, ctx):
        await ctx.set_status(tank, Status(seen=tank.spec.litres))

    async def has_status():
        return (await client.get(Old, "t", namespace=namespace)).status.seen == 7

    metadata = ObjectMeta(name="t", namespace=namespace, labels={"a": "b"}, annotations={"c": "d"})
    async with running_with_webhooks(manager, client, tmp_path):
        await client.apply(Old(metadata=metadata, spec=OldSpec(volume="7l")), field_manager="old")
        await eventually(has_status)
        (beta,) = await client.list(Beta, namespace=namespace)
        assert (beta.spec.litres, beta.status.seen) == (7, 7)
        assert (beta.metadata.labels, beta.metadata.annotations) == ({"a": "b"}, {"c": "d"})

        broken = Old(metadata=metadata.replace(name="u"), spec=OldSpec(volume="hunter2!"))
        with pytest.raises(ServerError, match=f"cannot convert the Tank {namespace}/u") as raised:
            await client.create(broken)
        assert "hunter2" not in str(raised.value)
        assert "invalid literal for int()" in caplog.text

    # Another manager takes over at once, though its webhook has another address.
    async with running_with_webhooks(converting(crds=[Tank, Beta]), client, tmp_path):
        assert (await client.get(Old, "t", namespace=namespace)).spec.volume == "7l"
    await client.delete(Tank, "t", namespace=namespace)


async def test_reviews_that_are_large_malformed_or_of_an_unknown_version(client, tmp_path):
    ca = await asyncio.to_thread(loopback_certificates, tmp_path / "tls")
    tls = await asyncio.to_thread(ssl.create_default_context, cadata=ca.decode())
    manager = converting()
    serving = Serving(webhooks="127.0.0.1:0", certificates=tmp_path / "tls")
    large = Tank(spec=TankSpec(litres=1, colour="x" * 1_000_000)).to_dict()

    async with manager.running(client, serving=serving), aiohttp.ClientSession() as session:

        async def post(objects, version):
            request = {"uid": "u", "objects": objects, "desiredAPIVersion": f"{GROUP}/{version}"}
            body = aiohttp.JsonPayload({"request": request})
            url = f"https://{manager.addresses['webhooks']}/convert"
            async with session.post(url, data=body, ssl=tls) as reply:
                return (await reply.json())["response"] if reply.ok else reply.status

        with pytest.warns(ResourceWarning):  # aiohttp's client dislikes large bodies.
            converted = (await post([large] * 10, "v1alpha1"))["convertedObjects"]
        assert [each["spec"]["volume"] for each in converted] == ["1l"] * 10
        small = Tank(spec=TankSpec(litres=1)).to_dict()
        for objects, version in ([small], "v2"), ([{"kind": 1}], "v1"):
            assert (await post(objects, version))["result"]["status"] == "Failure"
        assert await post("none", "v1") == 400


def test_a_function_may_change_labels_and_annotations_but_no_other_metadata():
    def renaming(old):
        return upgrade(old).replace(metadata=ObjectMeta(name="other", annotations={"new": "1"}))

    metadata = ObjectMeta(name="t", uid="1", labels={"a": "b"}, annotations={"old": "1"})
    old = Old(metadata=metadata, spec=OldSpec(volume="1l"))
    converted = converting(renaming).spec.converter().step(old, Tank)
    assert converted.metadata == metadata.replace(annotations={"new": "1"})


def test_a_round_trip_names_what_is_lost():
    tank = Tank(spec=TankSpec(litres=3, colour="red"), status=Status(seen=2))
    assert_round_trip(converting(crds=[Tank, Beta]), tank, Old(spec=OldSpec(volume="3l")))

    def misspelling(new):
        return Old(spec={"volume": f"{new.spec.litres}l", "color": new.spec.colour})

    def forgiving(old):
        return upgrade(old).merge({"spec": {"colour": old.spec.to_dict().get("color")}})

    # The server would prune the misspelt field between the two functions.
    with pytest.raises(AssertionError, match=r"v1alpha1:\n.*colour was 'red' and came back as 'gr"):
        assert_round_trip(converting(forgiving, misspelling), tank)
    with pytest.raises(TypeError, match="<lambda> must return a Old, not a Tank"):
        assert_round_trip(converting(down=lambda new: new), tank)
    with pytest.raises(LookupError, match="no other version"):
        assert_round_trip(Manager("none", crds=[Tank]), tank)


def test_a_round_trip_sees_absent_fields():
    def constant(new):
        return Old(spec=OldSpec(volume=f"{new.spec.litres}l", colour="grey"))

    def always_grey(old):
        return upgrade(old).merge({"spec": {"colour": "grey"}})

    def forgetting(new):
        return Old(spec=OldSpec(volume=f"{new.spec.litres}l"))

    plain, stated = Tank(spec=TankSpec(litres=3)), Tank(spec=TankSpec(litres=3, colour="grey"))
    assert_round_trip(converting(), plain, stated, Old(spec=OldSpec(volume="3l")))
    for manager in converting(down=constant), converting(up=always_grey):
        with pytest.raises(AssertionError, match=r"colour was absent and came back as 'grey'"):
            assert_round_trip(manager, plain)
    with pytest.raises(AssertionError, match="colour was 'red' and came back as 'grey'"):
        assert_round_trip(converting(down=forgetting), plain.merge({"spec": {"colour": "red"}}))


def test_mistakes_in_declarations():
    manager = Manager("tanks", crds=[Tank])
    with pytest.raises(ValueError, match="not two versions of one kind"):
        manager.conversion(Tank, Tank)
    with pytest.raises(TypeError, match="declare it with `def`"):
        manager.conversion(Old, Tank)(asyncio.sleep)
    manager.conversion(Old, Tank)(upgrade)
    with pytest.raises(ValueError, match="already"):
        manager.conversion(Old, Tank)(upgrade)
    with pytest.raises(DefinitionError, match=r"add @manager.conversion\(Tank, Old\)"):
        manager.definitions()
    manager.conversion(Tank, Old)(downgrade)
    manager.conversion(Old, Beta)(upgrade)
    with pytest.raises(DefinitionError, match="must be the storage version Tank"):
        manager.definitions()


async def test_the_manifests_point_the_crd_at_a_service_that_needs_no_synced_cache(client):
    objects = {type(each).__name__: each for each in manifests(converting().spec, "t:m")}
    crd = objects["CustomResourceDefinition"]
    service = crd.spec.conversion.webhook.client_config.service
    assert f"{service.namespace}/{service.name}" == objects["Service"].key
    assert crd.metadata.annotations["cert-manager.io/inject-ca-from"] == objects["Service"].key
    await client.apply(crd, field_manager="test", force=True, dry_run=True)
    (container,) = objects[Deployment.__name__].spec.template.spec.containers
    assert container.readiness_probe.tcp_socket.port == "webhook"
    assert "--webhook-address=:9443" in container.command
