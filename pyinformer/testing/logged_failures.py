"""What the managers in this process have logged as going wrong, for a test that then fails."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyinformer.api import Resource
from pyinformer.runtime.crds.naming import names
from pyinformer.runtime.observe.logs import working_on

_MAX_FAILURES = 10
_MAX_LENGTH = 1000
_LIBRARY = Path(__file__).parents[1]
# These warn of deprecated APIs and of a busy machine, neither of which fails a reconcile.
_UNRELATED = "pyinformer.client", "pyinformer.stalls"
_REFUSED_BY_RBAC = re.compile(
    r'User "system:serviceaccount:[^"]*" cannot (\w+) resource "([^"/]+)/?([^"]*)" '
    r'in API group "([^"]*)"'
)


def _kinds_below(base: type[Resource]) -> Iterator[type[Resource]]:
    for kind in base.__subclasses__():
        if hasattr(kind, "resource_type"):
            yield kind
        yield from _kinds_below(kind)


def missing_permission(message: str) -> str | None:
    """If the message quotes a refusal by RBAC, this says what to declare."""
    if (found := _REFUSED_BY_RBAC.search(message)) is None:
        return None
    verb, plural, subresource, group = found.groups()
    known = map(names, _kinds_below(Resource))
    kind = next((k.kind for k in known if (k.group, k.plural) == (group, plural)), f"<{plural}>")
    option = f', subresource="{subresource}"' if subresource else ""
    return f'the RBAC lacks this: add Permission({kind}, ["{verb}"]{option}) to permissions='


def _origin(error: BaseException) -> str | None:
    """The error's type, and the last line outside pyinformer that it passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not Path(file := frame.f_code.co_filename).is_relative_to(_LIBRARY):
            return f"{type(error).__name__} at {file}:{line} in {frame.f_code.co_name}"
    return None


class LoggedFailures(logging.Handler):
    """Counts each distinct warning or error, and keeps the latest few."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._counts: dict[tuple[str, ...], int] = {}
        self.missing_permissions: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name in _UNRELATED:
            return
        source, _ = working_on.get() or (record.name, None)
        message = record.getMessage()
        mentioned = *(record.exc_info or ()), *(record.args or ())
        error = next((each for each in mentioned if isinstance(each, BaseException)), None)
        if advice := missing_permission(f"{message} {error}"):
            self.missing_permissions.add(advice)
        details = None if error is None else _origin(error), advice
        lines = f"{source}: {message[:_MAX_LENGTH]}", *filter(None, details)
        self._counts[lines] = self._counts.pop(lines, 0) + 1
        if len(self._counts) > _MAX_FAILURES:
            del self._counts[next(iter(self._counts))]

    def report(self) -> str:
        """Lines to append to a test's failure. It is empty if nothing has gone wrong."""
        lines = ["", "The managers' latest errors and warnings:"] if self._counts else []
        for (first, *details), count in self._counts.copy().items():
            lines.append(f"  {first}" + (f" ({count} times)" if count > 1 else ""))
            lines += (f"    {detail}" for detail in details)
        return "\n".join(lines)


@contextmanager
def logged_failures() -> Iterator[LoggedFailures]:
    """Collects for the length of the block, starting with what an enclosing block has."""
    logger = logging.getLogger("pyinformer")
    handler = LoggedFailures()
    earlier = (each for each in logger.handlers if isinstance(each, LoggedFailures))
    if (outer := next(earlier, None)) is not None:
        handler._counts.update(outer._counts)
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
