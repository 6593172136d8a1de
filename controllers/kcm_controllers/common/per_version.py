"""Working something out once for each version of an object."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from pyinformer import Model

M = TypeVar("M", bound=Model)
R = TypeVar("R")


def per_version(function: Callable[[M], R]) -> Callable[[M], R]:
    """Keeps the result on the model, which is immutable, so that both are freed together.

    The versions of a cached object share their `spec` while it is unchanged, and so its results.
    """
    slot = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def remembered(model: M) -> R:
        known: dict[str, R] = vars(model)
        if slot not in known:
            known[slot] = function(model)
        return known[slot]

    return remembered
