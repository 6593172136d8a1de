import asyncio

import pytest

from objects import config_map
from pyinformer.api.core.v1 import Event
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.api.rbac.v1 import ClusterRole
from pyinformer.runtime import EventRecorder
from pyinformer.testing import hang, lose_reply, refuse


@pytest.fixture
async def recorder(proxied):
    recorder = EventRecorder(proxied, "tester")
    sending = asyncio.create_task(recorder.run())
    yield recorder
    sending.cancel()
    await asyncio.wait([sending])


@pytest.fixture
async def subject(client, namespace):
    return await client.create(config_map("subject", namespace))


@pytest.fixture
def recorded(recorder, client, namespace):
    async def read():
        await recorder.flush()
        return [(e.type, e.message, e.count) for e in await client.list(Event, namespace=namespace)]

    return read


async def test_a_repeat_raises_the_count(recorder, subject, recorded):
    for _ in range(3):
        recorder.record(subject, "Tried", "again")
    recorder.record(subject, "Tried", "again", warning=True)
    assert await recorded() == [("Normal", "again", 3), ("Warning", "again", 1)]


async def test_many_similar_events_are_combined_and_a_flood_is_cut(recorder, subject, recorded):
    for number in range(100):
        recorder.record(subject, "Made", f"item {number}")
    recorder.record(subject, "Broke", "a warning has its own allowance", warning=True)
    assert await recorded() == [
        *[("Normal", f"item {number}", 1) for number in range(9)],
        ("Normal", "(combined from similar events): item 24", 16),
        ("Warning", "a warning has its own allowance", 1),
    ]


async def test_an_expired_event_is_made_again(recorder, subject, recorded, client):
    recorder.record(subject, "Tried", "again")
    await recorder.flush()
    await client.delete_collection(Event, namespace=subject.namespace)
    recorder.record(subject, "Tried", "again")
    assert await recorded() == [("Normal", "again", 2)]


async def test_a_lost_reply_is_retried_without_a_duplicate(recorder, subject, recorded, proxy):
    proxy.intercept(lambda request: True, lose_reply)
    recorder.record(subject, "Tried", "once")
    assert await recorded() == [("Normal", "once", 1)]
    assert len(proxy.requests) == 2


async def test_a_refused_event_is_logged_and_dropped(recorder, subject, recorded, proxy, caplog):
    proxy.intercept(lambda request: True, refuse(403))
    recorder.record(subject, "First", "refused")
    recorder.record(subject, "Second", "accepted")
    assert await recorded() == [("Normal", "accepted", 1)]
    assert "cannot record the Event" in caplog.text


@pytest.mark.parametrize(("length", "room"), [(100, 9090), (7000, 1250)])
async def test_a_stuck_server_costs_a_bounded_backlog(
    recorder, proxy, namespace, caplog, length, room
):
    proxy.intercept(lambda request: True, hang, times=None)
    for number in range(room + 200):
        recorder.record(config_map(f"c{number}", namespace), "Made", "x" * length)
    assert recorder._backlog.qsize() == room
    assert caplog.text.count("drops some") == 1


async def test_a_cluster_scoped_object_with_an_odd_name(recorder, client, namespace):
    role = await client.create(ClusterRole(metadata=ObjectMeta(name=f"Odd:{namespace}")))
    recorder.record(role, "Seen", "it")
    await recorder.flush()
    (event,) = await client.list(Event, field_selector={"involvedObject.uid": role.uid})
    assert (event.namespace, event.involved_object.name) == ("default", role.name)


async def test_an_event_that_cannot_be_sent_stops_no_other(recorder, subject, recorded, caplog):
    recorder.record(config_map("c", "not/a/namespace"), "Lost", "it has no URL")
    recorder.record(subject, "Kept", "this one has")
    async with asyncio.timeout(5):
        assert len(await recorded()) == 1
    assert "cannot record the Event" in caplog.text


@pytest.mark.parametrize("message", [OSError("no disk"), "no disk \udcff"])
async def test_any_message_can_be_recorded(recorder, subject, client, namespace, message):
    recorder.record(subject, "Failed", message)
    await recorder.flush()
    (event,) = await client.list(Event, namespace=namespace)
    assert event.message.startswith("no disk")
