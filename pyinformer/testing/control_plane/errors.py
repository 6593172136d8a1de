"""What can go wrong with the local control plane."""

from collections.abc import Iterator
from contextlib import contextmanager


class ControlPlaneError(RuntimeError):
    """A program could not be fetched or started."""


@contextmanager
def needs_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ControlPlaneError(
            f"the local control plane needs the module {error.name}; install pyinformer with "
            "its 'testing' extra, as in: pip install '.[testing]'"
        ) from None
