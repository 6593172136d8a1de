"""Someone who changes the cluster directly, and waits for the controllers to follow."""

import asyncio
import itertools
import random
from contextlib import suppress

from pyinformer.client import AlreadyExists, ApiError, KubernetesError, NotFound
from tests.faults.invariants import Violation, is_going, owners
from workloads import with_metadata

NAMESPACE = "churn"
PATIENCE = 400
"""Seconds. Faults may follow each other, and each may leave a backoff behind."""


async def until(check, what, patience=PATIENCE):
    """Returns the first true result of `check`. `what` is text, or a function that gives it."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + patience
    while not (result := check()):
        if clock() > deadline:
            raise Violation(f"waited {patience} s for {what() if callable(what) else what}")
        await asyncio.sleep(0.1)
    return result


async def _insisting(call):
    """The server may be restarting, or a namespace may still lack its service account."""
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return await call()
            except KubernetesError as error:
                if isinstance(error, ApiError) and error.code in (400, 404, 409, 422):
                    raise
            await asyncio.sleep(0.3)


class User:
    """No name is ever used twice, so whatever kcm keeps for a name shows in its memory."""

    def __init__(self, name, seed, client, observer, stopping):
        self.random = random.Random(f"{seed}/{name}")
        self._names = (f"{name}-{number}" for number in itertools.count(1))
        self._client, self._observer, self._stopping = client, observer, stopping

    def new_name(self):
        return next(self._names)

    async def pause(self):
        seconds = self.random.uniform(0, 0.6)
        await asyncio.sleep(0 if self._stopping.is_set() else seconds)

    async def create(self, obj, namespace=NAMESPACE):
        namespace = namespace if obj.resource_type.namespaced else None
        obj = with_metadata(obj, namespace=namespace)
        try:
            made = await _insisting(lambda: self._client.create(obj))
        except AlreadyExists:
            made = await _insisting(
                lambda: self._client.get(type(obj), obj.name, namespace=namespace)
            )
        await until(lambda: self._observer.revision >= int(made.resource_version), "the observer")
        return made

    async def patch(self, obj, **sections):
        where = {"namespace": obj.namespace or None}
        await _insisting(lambda: self._client.patch(type(obj), obj.name, sections, **where))

    async def delete(self, obj, propagation="Background"):
        self._observer.deleted_by_user.add(obj.uid)
        options = {"namespace": obj.namespace or None, "propagation": propagation}
        with suppress(NotFound):
            await _insisting(lambda: self._client.delete(type(obj), obj.name, **options))

    def current(self, obj):
        return self._observer.objects.get(obj.uid)

    def all(self, kind):
        return list(self._observer.by_kind[kind.resource_type.kind].values())

    def children(self, kind, *parents):
        """`parents` are UIDs."""
        return [obj for obj in self.all(kind) if set(parents) & set(owners(obj))]

    async def sees(self, obj, what, check):
        """Wait until `check` passes the object as it is stored."""

        def passes():
            return not is_going(found := self.current(obj)) and check(found)

        await until(passes, lambda: f"{obj!r} {what}; it is {self.current(obj)}")

    async def sees_gone(self, name):
        """Wait until nothing is left whose name or namespace comes from this one."""

        def is_named(metadata):
            return metadata.get("namespace") == name or f"{metadata['name']}-".startswith(
                f"{name}-"
            )

        def remaining():
            return [obj for obj in self._observer.objects.values() if is_named(obj["metadata"])]

        await until(lambda: not remaining(), lambda: f"{name} to go; there is {remaining()[:2]}")
