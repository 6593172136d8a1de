from datetime import UTC, datetime

import pytest
from kubernetes_asyncio import client as models

from objects import pod
from pyinformer.api import Unstructured, from_kubernetes_asyncio, to_kubernetes_asyncio
from pyinformer.api.autoscaling.v2 import HorizontalPodAutoscaler
from pyinformer.api.coordination.v1 import Lease
from pyinformer.api.core import v1 as core
from pyinformer.api.events import v1 as events


async def test_a_served_pod_makes_the_round_trip(client, namespace):
    served = await client.create(pod("p", namespace, {"a": "b"}))
    theirs = to_kubernetes_asyncio(served)
    assert isinstance(theirs.spec.containers[0], models.V1Container)
    assert theirs.metadata.creation_timestamp == served.metadata.creation_timestamp
    assert from_kubernetes_asyncio(core.Pod, theirs) == served


def test_secret_data_is_base64_there_and_bytes_here():
    secret = from_kubernetes_asyncio(core.Secret, models.V1Secret(data={"k": "aGk="}))
    assert secret.data == {"k": b"hi"}
    assert to_kubernetes_asyncio(secret).data == {"k": "aGk="}


def test_micro_times_get_their_six_digits():
    spec = models.V1LeaseSpec(renew_time=datetime(2026, 1, 1, tzinfo=UTC))
    lease = from_kubernetes_asyncio(Lease, models.V1Lease(spec=spec))
    assert lease.spec.to_dict() == {"renewTime": "2026-01-01T00:00:00.000000Z"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (core.Event, models.CoreV1Event),
        (events.Event, models.EventsV1Event),
        (core.Container, models.V1Container),
        (HorizontalPodAutoscaler, models.V2HorizontalPodAutoscaler),
    ],
)
def test_the_model_is_found_even_for_an_incomplete_object(ours, theirs):
    assert type(to_kubernetes_asyncio(ours())) is theirs


def test_a_kind_without_a_model_is_refused():
    with pytest.raises(TypeError, match="use to_dict"):
        to_kubernetes_asyncio(Unstructured.of("a.io/v1", "W")())
