"""Putting the controller and the key on log records."""

import logging
from contextvars import ContextVar
from typing import Any

_MAX_MESSAGE = 8192

working_on: ContextVar[tuple[str, str | None] | None] = ContextVar("working_on", default=None)
"""The controller or background task that is running, and the key if there is one."""


class ReconcileFilter(logging.Filter):
    """On a handler, gives every record the attributes `controller` and `key`, whichever logger
    it came from. They are None outside a reconcile."""

    def filter(self, record: logging.LogRecord) -> bool:
        controller, key = working_on.get() or (None, None)
        record.__dict__.setdefault("controller", controller)
        record.__dict__.setdefault("key", key)
        return True


def shortened(message: object) -> str:
    """The server's refusal of a large object can itself run to megabytes."""
    text = str(message)
    return text if len(text) <= _MAX_MESSAGE else f"{text[:_MAX_MESSAGE]}..."


def key_prefix(key: str, cluster: object = None) -> str:
    return f"{key if key.isprintable() else repr(key)}{f' in {cluster}' if cluster else ''}: "


class KeyedLog(logging.LoggerAdapter[logging.Logger]):
    """Begins each message with the key, so that it shows under any formatter."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            assert self.extra is not None
            kwargs["extra"] = {**self.extra, **kwargs.get("extra", {})}
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            prefix = key_prefix(str(self.extra["key"]), self.extra.get("cluster"))
            prefix = prefix.replace("%", "%%") if args else prefix
            self.logger.log(level, f"{prefix}{msg}", *args, **kwargs)  # noqa: G004
