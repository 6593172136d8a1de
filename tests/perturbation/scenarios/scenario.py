"""What a scenario is, and the steps of which most are made."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from pyinformer.client import NotFound
from pyinformer.testing import PodBehaviour, SimulatedNodes, eventually

PLACED = {"spec": {"nodeName": "node-1"}}
"""kcm's scenarios have no scheduler, so a template names its node."""


class Scenario(NamedTuple):
    name: str
    steps: list
    controllers: tuple = ()
    """These are tested. By default the scenario is named after the only one."""
    flags: Callable = lambda plane: []
    server_flags: tuple = ()
    others: tuple = ("garbagecollector",)
    """These of kcm's controllers run beside them, and meet no fault."""
    beside: Callable = lambda cluster: nullcontext()
    ignore: tuple = ()
    skip: tuple = ()
    patience: float = 12
    is_in_go: bool = True
    """Whether the Go binary can play it."""
    operator: str | Callable | None = None
    """For an example, this is its manager's name, or gives its command line for a cluster."""

    @property
    def tested(self):
        return self.controllers or (self.name,)


def kubelets(cluster, **options):
    nodes = SimulatedNodes(cluster.admin, 1, **options)
    nodes.behave(PodBehaviour(exit_after=0.1), image="succeeds")
    nodes.behave(PodBehaviour(exit_after=0.1, exit_code=1), image="fails")
    return nodes


def step(name, *actions):
    """Each action is a step itself."""

    async def play(client, namespace):
        for action in actions:
            await action(client, namespace)

    play.__name__ = name
    return play


def create(obj, status=None):
    async def action(client, namespace):
        where = {} if obj.resource_type.namespaced is False else {"namespace": namespace}
        await client.create(obj.merge({"metadata": where}))
        if status:
            await report(type(obj), obj.name, **status)(client, namespace)

    return action


def edit(kind, name, **sections):
    return lambda client, namespace: client.patch(kind, name, sections, namespace=namespace)


def report(kind, name, **status):
    return lambda client, namespace: client.patch(
        kind, name, {"status": status}, namespace=namespace, subresource="status"
    )


def delete(kind, name, **options):
    return lambda client, namespace: client.delete(kind, name, namespace=namespace, **options)


def until(kind, name, condition):
    """Waits out a controller's timer. `condition` gets the object, or None if there is none."""

    async def action(client, namespace):
        async def holds():
            try:
                return bool(condition(await client.get(kind, name, namespace=namespace)))
            except NotFound:
                return bool(condition(None))

        await eventually(holds, 90)

    return action


def until_gone(kind, name):
    return until(kind, name, lambda found: found is None)
