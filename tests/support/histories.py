"""Checking what informers tell their handlers and streams."""

from pyinformer.api.core.v1 import ConfigMap
from pyinformer.api.meta.v1 import ObjectMeta


def versions(objects):
    return {obj.key: (obj.uid, obj.resource_version) for obj in objects}


def stored(name, version, uid=None, namespace="ns", labels=None, **data):
    """A ConfigMap as a server would have stored it."""
    metadata = ObjectMeta(
        name=name,
        namespace=namespace,
        uid=uid or f"uid-{name}",
        resource_version=str(version),
        labels=labels,
    )
    return ConfigMap(metadata=metadata, data=data)


class History:
    """Rebuilds the collection from what it hears, and notes every step that does not fit.

    An informer swallows a handler's exceptions, so faults are kept for `assert_equals`.
    """

    def __init__(self, informer=None, **options):
        self.objects, self.heard, self.faults = {}, [], []
        self._deleted_at = {}
        if informer is not None:
            self.handler = informer.add_handler(
                on_add=self.added, on_update=self.updated, on_delete=self.deleted, **options
            )

    def _expect(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def added(self, obj):
        self._expect(obj.key not in self.objects, f"{obj!r} was added twice")
        newer = int(obj.resource_version) > self._deleted_at.get(obj.key, 0)
        self._expect(newer, f"{obj!r} is older than the deletion before it")
        self.objects[obj.key] = obj
        self.heard.append(("add", obj.name))

    def updated(self, old, new):
        self._expect(self.objects.get(new.key) == old, f"{old!r} was not the last state")
        self._expect(old.uid == new.uid, f"{new!r} changed its UID")
        newer = int(new.resource_version) > int(old.resource_version)
        self._expect(newer or old is new, f"{new!r} is not newer than {old!r}")
        self.objects[new.key] = new
        self.heard.append(("resync" if old is new else "update", new.name))

    def deleted(self, obj):
        last = self.objects.pop(obj.key, None)
        self._expect(last is not None and last.uid == obj.uid, f"{obj!r} was never added")
        self._deleted_at[obj.key] = int(obj.resource_version)
        self.heard.append(("delete", obj.name))

    def take(self, change):
        """Hear one item of an `events()` stream."""
        if change.type == "MODIFIED":
            self.updated(change.old, change.object)
        else:
            (self.added if change.type == "ADDED" else self.deleted)(change.object)

    def assert_equals(self, objects):
        assert not self.faults, self.faults
        mine, theirs = versions(self.objects.values()), versions(objects)
        assert mine == theirs, f"heard of {mine}, expected {theirs}"
        return True
