import pytest

from objects import fresh_group, install_crd
from pyinformer import CustomResource, Model
from pyinformer.api.meta.v1 import ObjectMeta


class WidgetSpec(Model):
    colour: str = "red"


class WidgetStatus(Model):
    seen: int = 0


@pytest.fixture
def absent_kind():
    """A kind of this test's own, so that its controller sees no other test's objects."""

    class Widget(CustomResource[WidgetSpec, WidgetStatus], group=fresh_group(), version="v1"): ...

    return Widget


@pytest.fixture
async def kind(client, absent_kind):
    await install_crd(client, absent_kind.resource_type.group)
    return absent_kind


@pytest.fixture
def create_widget(client, absent_kind, namespace):
    async def create(name="w", finalizers=None, **spec):
        metadata = ObjectMeta(name=name, namespace=namespace, finalizers=finalizers)
        return await client.create(absent_kind(metadata=metadata, spec=spec))

    return create
