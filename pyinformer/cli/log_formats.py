"""Log lines as text and as JSON. Both expect records that `ReconcileFilter` has seen."""

import json
import logging
from datetime import UTC, datetime

from pyinformer.runtime.observe.logs import key_prefix

_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def one_line(text: str) -> str:
    """A message may quote an object or a webhook, whose text must not pass for a line of ours."""
    return text.translate(_ESCAPES)


def _prefix(record: logging.LogRecord) -> str:
    key = getattr(record, "key", None)
    return key_prefix(str(key), getattr(record, "cluster", None)) if key else ""


def _bare_message(record: logging.LogRecord) -> str:
    """The message without the key that `ctx.log` puts first."""
    return record.getMessage().removeprefix(_prefix(record))


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        controller, source = getattr(record, "controller", None), record.name
        if controller and not source.endswith(f".{controller}"):
            source += f" in {controller}"
        message = _prefix(record) + _bare_message(record)
        return one_line(f"{self.formatTime(record)} {record.levelname:7} {source}: {message}")


class JsonFormatter(logging.Formatter):
    """What a call passes as `extra` becomes further members."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _bare_message(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        for name, value in vars(record).items():
            if name not in _STANDARD and value is not None:
                line.setdefault(name, value)
        return json.dumps(line, default=str, skipkeys=True)
