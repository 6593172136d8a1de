"""Read-only containers, which let handlers and threads share an object without copying it."""

from typing import Any, NoReturn, TypeVar

V = TypeVar("V")


class FrozenMap(dict[str, V]):
    """A dict that refuses changes. `frozen | {...}` and `dict(frozen)` give ordinary dicts."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this map is read-only; make a new one, such as {**old, 'key': value}")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class SecretMap(FrozenMap[V]):
    """A read-only map that keeps its values out of reprs, and so out of logs."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: <redacted>" for key in self) + "}"


def freeze(value: Any) -> Any:
    """Turn plain JSON data into its read-only form, at every depth."""
    if isinstance(value, dict):
        return FrozenMap({key: freeze(member) for key, member in value.items()})
    if isinstance(value, list | tuple):
        return tuple(freeze(item) for item in value)
    return value
