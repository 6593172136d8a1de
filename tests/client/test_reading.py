import asyncio
import ssl

import aiohttp
import pytest

from objects import config_map, pod
from pyinformer.api import DecodeError, PartialObjectMetadata
from pyinformer.api.core.v1 import ConfigMap, Namespace, Pod, PodTemplate, PodTemplateSpec
from pyinformer.client import Gone, NotFound
from pyinformer.testing import refuse
from replies import rewriting


async def compact_etcd(plane, revision):
    flags = dict(str(flag).split("=", 1) for flag in plane._api_server_command[1:])
    tls = ssl.create_default_context(cafile=flags["--etcd-cafile"])
    tls.load_cert_chain(flags["--etcd-certfile"], flags["--etcd-keyfile"])
    url, order = f"{flags['--etcd-servers']}/v3/kv/compaction", {"revision": revision}
    async with aiohttp.ClientSession() as session, session.post(url, json=order, ssl=tls) as reply:
        assert reply.ok, await reply.text()


def template(name, namespace):
    model = pod(name, namespace)
    return PodTemplate(metadata=model.metadata, template=PodTemplateSpec(spec=model.spec))


def names(objects):
    return [obj.name for obj in objects]


async def test_get(client, namespace):
    created = await client.create(config_map("a", namespace, text="żółć 🙂"))
    found = await client.get(ConfigMap, "a", namespace=namespace)
    assert found == created
    assert found.data == {"text": "żółć 🙂"}


async def test_a_cluster_scoped_kind_ignores_the_namespace(client, namespace):
    assert (await client.get(Namespace, namespace, namespace="other")).key == namespace


async def test_pages_are_one_snapshot(client, namespace):
    for name in "abcde":
        await client.create(config_map(name, namespace))
    pages = []
    async for page in client.pages(ConfigMap, namespace=namespace, page_size=2):
        pages.append(page)
        await client.create(config_map(f"late-{len(pages)}", namespace))
    assert [names(page) for page in pages] == [["a", "b"], ["c", "d"], ["e"]]
    assert len({page.resource_version for page in pages}) == 1


async def test_list_joins_pages_and_selects(client, namespace):
    for name, tier in zip("abcd", ["web", "db", "web", "web"], strict=True):
        last = await client.create(config_map(name, namespace, {"tier": tier, namespace: ""}))
    web = await client.list(ConfigMap, namespace=namespace, selector="tier in (web)", page_size=1)
    assert names(web) == ["a", "c", "d"]
    assert int(web.resource_version) >= int(last.resource_version)
    named = await client.list(ConfigMap, namespace=namespace, field_selector="metadata.name=b")
    assert names(named) == ["b"]
    assert names(await client.list(ConfigMap, selector={namespace: ""})) == list("abcd")
    assert await client.list(Pod, namespace=namespace) == []


async def test_pages_raise_gone_when_the_snapshot_expires(plane, client, namespace):
    for name in "ab":
        await client.create(template(name, namespace))
    pages = client.pages(PodTemplate, namespace=namespace, page_size=1)
    assert names(await anext(pages)) == ["a"]
    await compact_etcd(plane, (await client.create(template("c", namespace))).resource_version)
    with pytest.raises(Gone):
        await anext(pages)


async def test_list_starts_over_when_the_snapshot_expires(plane, client, namespace, proxy, proxied):
    async def expire(proxy, request):
        await client.delete(PodTemplate, "a", namespace=namespace)
        await compact_etcd(plane, (await client.create(template("c", namespace))).resource_version)
        return await proxy.forward(request)

    for name in "ab":
        await client.create(template(name, namespace))
    proxy.intercept(lambda request: "continue" in request.query, expire)
    assert names(await proxied.list(PodTemplate, namespace=namespace, page_size=1)) == ["b", "c"]


async def test_list_gives_up_after_three_expired_snapshots(client, namespace, proxy, proxied):
    for name in "ab":
        await client.create(config_map(name, namespace))
    proxy.intercept(lambda request: "continue" in request.query, refuse(410, "Expired"), None)
    with pytest.raises(Gone):
        await proxied.list(ConfigMap, namespace=namespace, page_size=1)
    assert len(proxy.requests) == 6


async def test_a_watch_from_an_expired_version_raises_gone(plane, client, namespace):
    versions = [(await client.create(template(n, namespace))).resource_version for n in "abc"]
    await compact_etcd(plane, versions[-1])
    async with client.watch(PodTemplate, resource_version=versions[0]) as stream:
        with pytest.raises(Gone):
            await anext(stream)


@pytest.mark.parametrize("wanted", [False, True])
async def test_managed_fields_are_left_out_unless_asked_for(client, namespace, wanted):
    options = {"namespace": namespace, "managed_fields": wanted}
    async with client.watch(ConfigMap, **options) as stream:
        await client.create(config_map("a", namespace, key="value"))
        event = await anext(stream)
    others = await asyncio.gather(
        client.get(ConfigMap, "a", **options), client.list(ConfigMap, **options)
    )
    for obj in event.object, others[0], others[1][0]:
        assert [entry.manager for entry in obj.metadata.managed_fields] == ["pyinformer"] * wanted


async def test_of_metadata_only_kinds_the_server_sends_no_more(client, namespace, proxy, proxied):
    kind, received = PartialObjectMetadata.of(ConfigMap), []
    since = (await client.create(config_map("a", namespace, key="the-contents"))).resource_version
    proxy.intercept(lambda _: True, rewriting(lambda data: received.append(data) or data), None)

    labels = {"metadata": {"labels": {"x": "y"}}}
    patched = await proxied.patch(kind, "a", labels, namespace=namespace)
    assert patched.metadata.labels == {"x": "y"}
    assert await proxied.get(kind, "a", namespace=namespace) == patched
    assert await proxied.list(kind, namespace=namespace) == [patched]
    async with proxied.watch(kind, namespace=namespace, resource_version=since) as stream:
        assert await anext(stream) == ("MODIFIED", patched)
    assert len(received) >= 4
    assert b"the-contents" not in b"".join(received)

    with pytest.raises(TypeError, match="use patch"):
        await client.replace(patched)
    await client.delete(kind, "a", namespace=namespace)
    with pytest.raises(NotFound):
        await client.get(ConfigMap, "a", namespace=namespace)


async def test_any_other_request(client):
    assert b'"gitVersion"' in await client.request("get", "/version")
    skipped = await client.request(
        "GET", "/readyz", query={"verbose": 1, "exclude": ["ping", "log"]}
    )
    assert skipped.count(b"excluded: ok") == 2
    with pytest.raises(ValueError, match="must start with"):
        await client.request("GET", "version")


async def test_a_reply_that_is_not_json(proxy, proxied):
    proxy.intercept(lambda _: True, rewriting(lambda _: b"<html>Please log in</html>"), None)
    for call in proxied.get(Namespace, "default"), proxied.list(Namespace), proxied.discover():
        with pytest.raises(DecodeError, match="cannot read"):
            await call
