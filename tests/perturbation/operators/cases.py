"""Each operator here with its steps, and for a faulty one, what must be said of it."""

from typing import NamedTuple

from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import eventually
from tests.perturbation.operators.gadgets import add_by_hand, create, delete, grow
from tests.perturbation.operators.sound import OldWidget, OldWidgetSpec


class Case(NamedTuple):
    name: str
    steps: list
    plans: str
    """A faulty operator fails these. For a sound one, they are those that try it hardest."""
    difference: str = ""

    @property
    def target(self):
        return f"{__package__}.{'faulty' if self.difference else 'sound'}:{self.name}"


async def create_old_widget(client, namespace):
    metadata = ObjectMeta(name="widget", namespace=namespace)
    await client.create(OldWidget(metadata=metadata, spec=OldWidgetSpec(length=3)))

    async def is_converted_and_painted():
        return (await client.get(ConfigMap, "blue", namespace=namespace)).data["size"] == "3"

    await eventually(is_converted_and_painted)


FAULTY = [
    Case(
        "records_progress_first",
        [create],
        "kill:1:update:gadgets/gadget/status",
        "ConfigMap gadget is missing",
    ),
    Case(
        "remembers_the_last_size",
        [create, grow],
        "down:2",
        "ConfigMap size-1 is there, and calmly is not",
    ),
    Case(
        "remembers_the_password",
        [create],
        "restart:1",
        "Secret gadget: data.password got a new random value",
    ),
    Case(
        "swallows_a_refusal",
        [create, grow],
        "refuse-500:2:apply:configmaps/gadget",
        'ConfigMap gadget: data.size is "1", and calmly "2"',
    ),
    Case(
        "trusts_its_cache",
        [add_by_hand],
        "hold:1:gadgets",
        "ConfigMap extra was deleted once, and calmly never",
    ),
    Case(
        "generates_a_name",
        [create],
        "lose:1:create:configmaps/part-*",
        "ConfigMap part-* was made twice, and calmly once",
    ),
    Case(
        "writes_what_it_read_long_ago",
        [create],
        "busy:1:gadgets/gadget",
        "Gadget gadget: status.size is absent, and calmly 1",
    ),
    Case(
        "ignores_its_deletion",
        [create],
        "orphan-unseen:1:gadgets/gadget",
        "ConfigMap gadget was adopted again",
    ),
    Case(
        "ignores_its_deletion",
        [create],
        "foreground:1:gadgets/gadget",
        "ConfigMap gadget was made again",
    ),
    Case(
        "only_goes_forward",
        [create, grow],
        "restore:2",
        'ConfigMap gadget: data.size is "1", and calmly "2"',
    ),
]

SOUND = [
    Case("plain", [create, grow], "starve"),
    Case("leaves_much_to_chance", [create, grow], "lose:1"),
    Case("never_rests", [create], "kill"),
    Case("waits_for_the_clock", [create], "kill"),
    Case("reaches_outside", [create, delete], "kill:2"),
    Case("with_webhooks", [create_old_widget], "down"),
]
