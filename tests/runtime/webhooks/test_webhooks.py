import asyncio
import ssl

import aiohttp
import pytest

from objects import config_map
from pyinformer import Manager
from pyinformer.api.authentication.v1 import SelfSubjectReview, TokenRequest, TokenReview
from pyinformer.api.authorization.v1 import (
    LocalSubjectAccessReview,
    SelfSubjectAccessReview,
    SelfSubjectRulesReview,
    SubjectAccessReview,
)
from pyinformer.api.core.v1 import ConfigMap, ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.client import BadRequest, Forbidden, ReadOnlyError, ServerError
from pyinformer.runtime import Denied, Serving
from pyinformer.runtime.webhooks import routes
from pyinformer.testing.control_plane.pki import Authority
from pyinformer.testing.webhooks import running_with_webhooks
from waiting import eventually


@pytest.fixture
def running(client, tmp_path):
    return lambda manager: running_with_webhooks(manager, client, tmp_path)


async def test_a_validating_webhook_sees_each_operation_and_can_refuse(
    client, kind, create_widget, namespace, running, caplog
):
    manager, seen = Manager("test"), []

    @manager.validating(kind, operations=["CREATE", "UPDATE", "DELETE"])
    async def check_colour(widget, admission):
        old = admission.old and admission.old.spec.colour
        seen.append((admission.operation, old, widget.spec.colour, admission.dry_run))
        assert "system:masters" in admission.user.groups
        if widget.spec.colour == "mauve":
            raise Denied("not mauve")
        if admission.operation == "DELETE":
            admission.warn(f"farewell, {namespace}")

    async with running(manager):
        widget = await create_widget()
        with pytest.raises(Forbidden, match=r"check-colour\.test\.webhook.* denied .*: not mauve"):
            await client.replace(widget.merge({"spec": {"colour": "mauve"}}), dry_run=True)
        with pytest.raises(BadRequest, match="colour"):
            await create_widget("malformed", colour=["red"])
        await client.delete(kind, "w", namespace=namespace)
    await create_widget(colour="mauve")
    assert seen == [
        ("CREATE", None, "red", False),
        ("UPDATE", "red", "mauve", True),
        ("DELETE", "red", "red", False),
    ]
    assert f"farewell, {namespace}" in caplog.text
    labels = {"webhook": "/validate/check-colour", "code": "200"}
    assert (
        manager.metrics.get_sample_value("controller_runtime_webhook_requests_total", labels) == 4
    )


async def test_a_mutating_webhook_loses_nothing_that_it_does_not_know(
    client, kind, namespace, running
):
    manager = Manager("test")

    @manager.mutating(kind)
    async def paint(widget, admission):
        changes = {"metadata": {"labels": {"a/b": "c"}}, "drop/me~": None}
        return widget.replace(spec=widget.spec.replace(colour="blue")).merge(changes)

    spec = {"colour": "red", "unknown": {"deep": [0, False, "é"]}}
    sent = kind(metadata=ObjectMeta(name="w", namespace=namespace), spec=spec)
    async with running(manager):
        stored = await client.create(sent.merge({"extra": 1, "drop/me~": 2}))
    assert stored.to_dict()["spec"] == {**spec, "colour": "blue"}
    assert (stored.metadata.labels, stored.to_dict()["extra"]) == ({"a/b": "c"}, 1)
    assert "drop/me~" not in stored.to_dict()


async def test_a_webhook_s_client_reviews_and_never_writes(
    client, kind, create_widget, namespace, running
):
    manager, given, here = Manager("test"), [], {"namespace": namespace}

    @manager.validating(kind)
    async def check(widget, admission):
        given.append(admission.client)

    stored = await client.create(config_map("kept", namespace))
    access = {"resourceAttributes": {"verb": "get", "resource": "pods", **here}}
    async with running(manager):
        await create_widget()
        for theirs in given[0], given[0].derive():
            for write in (
                theirs.create(config_map("new", namespace)),
                theirs.patch(ConfigMap, "kept", {"data": {"a": "b"}}, **here),
                theirs.delete(ConfigMap, "kept", **here),
                theirs.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps/kept"),
                theirs.subresource(ServiceAccount, "a", "token", **here).create(TokenRequest()),
                theirs.exec("a", ["true"], container="a", **here),
            ):
                with pytest.raises(ReadOnlyError, match="a webhook must have no side effects"):
                    await write
        for review, is_allowed in [
            (SubjectAccessReview(spec={"user": "nobody", **access}), False),
            (LocalSubjectAccessReview(metadata=here, spec={"user": "nobody", **access}), False),
            (SelfSubjectAccessReview(spec=access), True),
        ]:
            assert (await theirs.create(review)).status.allowed is is_allowed
        assert (await theirs.create(SelfSubjectRulesReview(spec=here))).status.resource_rules
        assert (await theirs.create(SelfSubjectReview())).status.user_info.username
        assert not (await theirs.create(TokenReview(spec={"token": "x"}))).status.authenticated
        assert (await theirs.create(config_map("new", namespace), dry_run=True)).uid
        await theirs.delete(ConfigMap, "kept", **here, dry_run=True)
        with pytest.raises(ReadOnlyError, match="the client is read-only"):
            await theirs.read_only().create(SelfSubjectReview())
    assert await client.list(ConfigMap, **here) == [stored]


@pytest.mark.parametrize("option", ["selector", "namespace_selector"])
@pytest.mark.parametrize("empty", [{}, "", None])
def test_an_empty_selector_is_refused(option, empty):
    async def change(config_map, admission): ...

    with pytest.raises(ValueError, match=f"^{option} is empty"):
        Manager("test").mutating(ConfigMap, **{option: empty})(change)


async def test_the_server_is_told_to_leave_an_old_connection(
    kind, create_widget, running, monkeypatch
):
    manager, peers, answer = Manager("test"), [], routes.review.answer

    async def note_peer(webhook, client, http):
        peers.append(http.transport.get_extra_info("peername"))
        return await answer(webhook, client, http)

    @manager.validating(kind)
    async def allow(widget, admission): ...

    async def connections_for(*names):
        peers.clear()
        for name in names:
            await create_widget(name)
        return len(set(peers))

    monkeypatch.setattr(routes.review, "answer", note_peer)
    monkeypatch.setattr(routes, "_MAX_CONNECTION_SECONDS", 3600)
    async with running(manager):
        assert await connections_for(*"abcd") == 1
        monkeypatch.setattr(routes, "_MAX_CONNECTION_SECONDS", 0)
        assert await connections_for(*"efgh") == 3  # Each is closed by its second response.


async def test_a_failure_is_left_to_the_failure_policy(client, namespace, running, caplog):
    manager = Manager("test", namespace=namespace)

    @manager.validating(ConfigMap, selector="mode=strict")
    async def strict(config_map, admission):
        raise RuntimeError("hunter2")

    @manager.validating(ConfigMap, selector={"mode": "boolean"})
    async def boolean(config_map, admission):
        return False

    @manager.mutating(ConfigMap, selector="mode=lenient", failure_policy="Ignore")
    async def lenient(config_map, admission):
        pass

    async with running(manager):
        for mode in "strict", "boolean":
            with pytest.raises(ServerError, match="failed calling webhook") as failure:
                await client.create(config_map(mode, namespace, {"mode": mode}))
            assert "hunter2" not in str(failure.value)
        await client.create(config_map("lenient", namespace, {"mode": "lenient"}))
        await client.create(config_map("elsewhere", "default", {"mode": "strict"}), dry_run=True)
    for hint in "hunter2", "to refuse, raise Denied", "returns the ConfigMap":
        assert hint in caplog.text


@pytest.fixture
def issue(tmp_path):
    """Writes a pair from a new authority, and returns a TLS context that trusts it alone."""

    def issue():
        authority = Authority(tmp_path, "ca")
        authority.issue("tls", "webhook")
        return ssl.create_default_context(cafile=authority.certificate)

    return issue


@pytest.fixture
def manager():
    manager = Manager("test")

    @manager.validating(ConfigMap)
    async def check(config_map, admission): ...

    return manager


async def post(manager, tls, body=b"{}"):
    url = f"https://{manager.addresses['webhooks']}/validate/check"
    try:
        async with aiohttp.ClientSession() as http, http.post(url, data=body, ssl=tls) as response:
            return response.status
    except aiohttp.ClientConnectorCertificateError:
        return "untrusted"


async def test_the_certificate_follows_its_files(client, manager, issue, tmp_path, caplog):
    first = issue()
    async with manager.running(
        client, serving=Serving(webhooks="127.0.0.1:0", certificates=tmp_path)
    ):
        assert await post(manager, first) == 400
        (tmp_path / "tls.key").write_text("half written")
        await eventually(lambda: "keeping the last good pair" in caplog.text)
        assert await post(manager, first) == 400
        second = issue()

        async def rotated():
            return await post(manager, second) == 400

        await eventually(rotated)
        assert await post(manager, first) == "untrusted"


async def test_what_is_no_review_is_refused(client, manager, issue, tmp_path):
    async def endless():
        for _ in range(9):
            yield b" " * 2**20

    tls, deep = issue(), b'{"request":{"object":' + b"[" * 10**6
    async with manager.running(
        client, serving=Serving(webhooks="127.0.0.1:0", certificates=tmp_path)
    ):
        codes = await asyncio.gather(*(post(manager, tls, b) for b in (b"\xff", deep, endless())))
    assert codes == [400, 400, 413]


async def test_mistakes_are_named(client, manager, tmp_path):
    with pytest.raises(OSError, match=r"tls\.crt and .*tls\.key: No such file"):
        await manager.run(client, serving=Serving(webhooks="127.0.0.1:0", certificates=tmp_path))

    async def function(obj, admission): ...

    for options, message in [
        ({"operations": ["DELETE"]}, "must be some of"),
        ({"operations": "CREATE"}, "must be some of"),
        ({"timeout": 31}, "from 1 to 30"),
        ({"selector": "size>1"}, "compares numbers"),
        ({"name": "check"}, "already; pass name="),
    ]:
        with pytest.raises(ValueError, match=message):
            manager.mutating(ConfigMap, **options)(function)
