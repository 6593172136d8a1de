"""A read-only client, behind a proxy that notes what leaves it."""

import pytest

from objects import config_map
from pyinformer.api.authentication.v1 import TokenRequest
from pyinformer.api.core.v1 import ConfigMap, ServiceAccount
from pyinformer.client import ConfigError, ReadOnlyError


async def test_nothing_but_gets_leave_it_or_its_descendants(proxy, proxied, namespace):
    stored = await proxied.create(config_map("kept", namespace))
    changed, heard = stored.replace(data={"password": "hunter2"}), []
    reader, here = proxied.read_only(heard.append), {"namespace": namespace}
    maps = f"/api/v1/namespaces/{namespace}/configmaps"
    account = f"/api/v1/namespaces/{namespace}/serviceaccounts/a"
    writes = [
        ("POST", maps, lambda c: c.create(changed)),
        ("POST", maps, lambda c: c.create(changed, dry_run=True)),
        ("PUT", f"{maps}/kept", lambda c: c.replace(changed)),
        ("PATCH", f"{maps}/kept", lambda c: c.patch(ConfigMap, "kept", {"data": {}}, **here)),
        ("PATCH", f"{maps}/kept", lambda c: c.apply(changed, field_manager="test")),
        ("DELETE", f"{maps}/kept", lambda c: c.delete(ConfigMap, "kept", **here)),
        ("DELETE", maps, lambda c: c.delete_collection(ConfigMap, **here)),
        ("DELETE", maps, lambda c: c.request("delete", maps)),
        (
            "POST",
            f"{account}/token",
            lambda c: c.subresource(ServiceAccount, "a", "token", **here).create(TokenRequest()),
        ),
    ]
    before = len(proxy.requests)
    for client in reader, reader.derive(user_agent="child"), reader.read_only():
        for method, path, write in writes:
            with pytest.raises(ReadOnlyError) as refusal:
                await write(client)
            assert heard.pop() is (error := refusal.value)
            assert (error.method, error.path, error.outcome_unknown) == (method, path, False)
            assert "hunter2" not in f"{error} {error!r}"
            assert method != "PUT" or error.body == changed.to_json()
        assert await client.get(ConfigMap, "kept", **here) == stored
    assert {request.method for request in proxy.requests[before:]} == {"GET"}
    await proxied.replace(changed)  # The client that it came from still writes.


async def test_it_lends_no_configuration_that_could_write(client):
    with pytest.raises(ConfigError, match="cannot be kept from writing"):
        await client.read_only().derive().lend_configuration()
