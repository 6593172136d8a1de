"""Trying a schema's pattern on a stored text, which anyone with a namespace may have written."""

import signal

from pyinformer.runtime.crds.constraints import compiled

_MAX_CPU_SECONDS = 0.5

_too_slow: set[str] = set()


def _give_up(*_: object) -> None:
    raise TimeoutError


def matches(pattern: str, text: str) -> bool | None:
    """Returns None if only the server can tell. This must be called in the main thread.

    Python's patterns backtrack, unlike the server's, so forty characters can take hours. Only a
    signal interrupts that.
    """
    if (expression := compiled(pattern)) is None or pattern in _too_slow:
        return None
    signal.signal(signal.SIGVTALRM, _give_up)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_CPU_SECONDS)
            return expression.search(text) is not None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        _too_slow.add(pattern)
        return None
