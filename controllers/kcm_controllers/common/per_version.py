"""Caching a function's result for each version of an object."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from pyinformer import Model

M = TypeVar("M", bound=Model)
R = TypeVar("R")


def per_version(function: Callable[[M], R]) -> Callable[[M], R]:
    """Caches the result on the immutable model, so that both are freed together.

    Successive versions of a cached object share one `spec` while it is unchanged, so a function of
    the `spec` is not called again after a status update.
    """
    slot = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def cached(model: M) -> R:
        known: dict[str, R] = vars(model)
        if slot not in known:
            known[slot] = function(model)
        return known[slot]

    return cached
