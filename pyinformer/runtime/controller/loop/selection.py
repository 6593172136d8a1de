"""Which objects of its own kind a controller works on, by its `when` and its finalizer.

`when` is asked about changes, but a key also gets into the queue by a child, a `Watch`, a timer or
a gained shard. Such an object is reconciled only if `when` would accept it as new. So an object is
treated the same whatever has led to it, and the same before and after a restart.
"""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, NoReturn, cast

from pyinformer.api import Resource
from pyinformer.runtime.cluster.gates import Gate, Permit
from pyinformer.runtime.controller.declaring.finalizers import (
    Finalizer,
    is_lacking,
    needs_clean_up,
    own_names,
)
from pyinformer.runtime.controller.declaring.predicates import Predicate


class _Unreadable:
    """An object at which a predicate cannot look without raising."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise RuntimeError


class _Accepted(NamedTuple):
    """A change that `when` has accepted, though it would not accept the result as new."""

    has_left: bool
    """Whether it took the object out of the selection. It is then reconciled one last time."""
    admitted: Permit
    """The gate's answer at the time. The change does not count in a later term of the shard."""


class Selection:
    """`is_cache_limited` says whether an object can leave the cache without being deleted."""

    def __init__(
        self,
        when: Predicate[Any] | None,
        finalizers: Sequence[Finalizer[Any]],
        gate: Gate,
        is_cache_limited: bool,
    ) -> None:
        self._when = when
        self._finalizers = finalizers
        self._gate = gate
        self._is_cache_limited = is_cache_limited
        self._accepted: dict[str, _Accepted] = {}
        self.vanished: dict[str, Resource] = {}
        """The objects that had the finalizer when they left a limited cache."""

    def _any_finalizer(self, test: Callable[[Finalizer[Any], Any], object], obj: Resource) -> bool:
        return any(map(test, self._finalizers, repeat(obj)))

    def _accepts_as_new(self, obj: object) -> bool:
        try:
            return self._when is None or bool(self._when(None, obj))
        except Exception:
            return True  # The informer's handler has logged it.

    def _selects(self, obj: Resource) -> bool:
        # A predicate that refuses every add without looking at it tells only changes apart.
        return self._accepts_as_new(obj) or not self._accepts_as_new(_Unreadable())

    def accepts(self, old: Resource | None, new: Resource | None) -> object:
        """Whether a change of an object is worth a reconcile."""
        when, finalizers = self._when, self._finalizers
        if new is None:
            return self._note_removal(cast(Resource, old)) or when is None or when(old, None)
        if when is None or (finalizers and self._any_finalizer(needs_clean_up, new)):
            return True
        if not when(old, new):
            return finalizers and self._any_finalizer(is_lacking, new) and self._accepts_as_new(new)
        if old is not None and not self._selects(new) and (admitted := self._gate.admit(new.key)):
            self._accepted[new.key] = _Accepted(self._accepts_as_new(old), admitted)
        return True

    def _note_removal(self, obj: Resource) -> bool:
        self._accepted.pop(obj.key, None)
        if not self._finalizers or not self._is_cache_limited:
            return False
        if self._any_finalizer(own_names, obj) and self._gate.admit(obj.key):
            self.vanished[obj.key] = obj
        return obj.key in self.vanished

    def wants(self, obj: Resource) -> bool:
        """Whether `obj` is to be reconciled or cleaned up, now that its key has come up."""
        if self._selects(obj) or self._any_finalizer(needs_clean_up, obj):
            return True
        accepted = self._accepted.get(obj.key)
        if accepted is None or accepted.admitted != self._gate.admit(obj.key):
            return False
        # An object that has left gets no new finalizer, and no reconcile runs without one.
        return not (accepted.has_left and self._any_finalizer(is_lacking, obj))

    def note_reconciled(self, obj: Resource) -> None:
        accepted = self._accepted.get(obj.key)
        if accepted is not None and accepted.has_left and not self._selects(obj):
            del self._accepted[obj.key]
