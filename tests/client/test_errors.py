import logging
import pickle
import socket
import uuid

import pytest
from aiohttp import web

from identities import certificate_user
from objects import config_map
from pyinformer import Client
from pyinformer.api.core.v1 import ConfigMap, Namespace
from pyinformer.client import (
    ApiError,
    BadRequest,
    Forbidden,
    Invalid,
    NotFound,
    ServerError,
    TransportError,
    Unauthorized,
)
from waiting import eventually


async def test_not_found(client, namespace):
    with pytest.raises(NotFound, match='configmaps "absent" not found') as raised:
        await client.get(ConfigMap, "absent", namespace=namespace)
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert (error.code, error.reason, error.status.details.name) == (404, "NotFound", "absent")
        assert not error.outcome_unknown


async def test_invalid_names_the_field(client, namespace):
    with pytest.raises(Invalid, match="Not_Valid") as raised:
        await client.create(config_map("Not_Valid", namespace))
    assert [cause.field for cause in raised.value.status.details.causes] == ["metadata.name"]


async def test_bad_request(client):
    with pytest.raises(BadRequest, match="not a known field selector"):
        await client.list(ConfigMap, field_selector="spec.colour=red")


async def test_forbidden_by_admission_has_its_cause(client, namespace):
    async def refusal():
        try:
            await client.create(config_map("a", namespace), dry_run=True)
        except Forbidden as error:
            return error
        return None

    await client.delete(Namespace, namespace)
    error = await eventually(refusal)  # Admission learns of the deletion through a cache.
    assert error.has_cause("NamespaceTerminating")
    assert not error.has_cause("Other")


async def test_forbidden_and_unauthorized(plane, kubeconfig):
    for user, error in (certificate_user(plane, "x"), Forbidden), ({"token": "x"}, Unauthorized):
        async with Client.connect(kubeconfig=kubeconfig(user)) as client:
            with pytest.raises(error):
                await client.list(ConfigMap)


@pytest.mark.parametrize(("code", "kind"), [(502, ServerError), (302, ApiError), (418, ApiError)])
async def test_an_answer_that_is_no_status(proxy, proxied, code, kind):
    async def answer(proxy, request):
        page = "<h1>\nOops</h1>" + "x" * 10_000
        return web.Response(status=code, text=page, headers={"Location": "/version"})

    proxy.intercept(lambda _: True, answer)
    with pytest.raises(ApiError, match=f"HTTP {code}: <h1> Oops") as raised:
        await proxied.list(Namespace)
    assert type(raised.value) is kind
    assert len(str(raised.value)) < 250
    assert len(proxy.requests) == 1


async def test_a_write_that_never_left_has_a_known_outcome(kubeconfig):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        path = kubeconfig({}, {"server": f"https://127.0.0.1:{deaf.getsockname()[1]}"})
        async with Client.connect(kubeconfig=path) as client:
            with pytest.raises(TransportError, match="cannot connect") as raised:
                await client.delete(ConfigMap, "a")
    assert not raised.value.outcome_unknown


async def test_a_warning_of_the_server_is_logged_once(client, namespace, caplog):
    member = f"typo{uuid.uuid4().hex}"
    for name in "ab":
        await client.create(config_map(name, namespace).merge({member: 1}))
    assert [r.levelno for r in caplog.records if member in r.message] == [logging.WARNING]
