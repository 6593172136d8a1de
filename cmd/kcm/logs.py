"""kcm's log: klog's line format, and a hint when --use-service-account-credentials is missing."""

import json
import logging
import time

from kcm.shadow.pending_writes import is_worth_logging
from pyinformer.cli import configure_logging
from pyinformer.client import Forbidden

log = logging.getLogger("pyinformer.kcm")


class KlogFormatter(logging.Formatter):
    """Formats records as klog's structured lines. Quoting keeps each message on one line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        severity = {"WARNING": "W", "ERROR": "E", "CRITICAL": "F"}.get(record.levelname, "I")
        moment = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        pairs = {name: getattr(record, name, None) for name in ("controller", "key")}
        message = record.message.removeprefix(f"{pairs['key']}: ")
        members = "".join(
            f" {name}={json.dumps(value)}"
            for name, value in {"logger": record.name, **pairs}.items()
            if value
        )
        return (
            f"{severity}{moment}.{int(record.created % 1 * 1e6):06} {record.process:7} "
            f"{record.filename}:{record.lineno}] {json.dumps(message)}{members}"
        )


class _AccountsHint(logging.Handler):
    """Suggests --use-service-account-credentials at the first RBAC refusal.

    The stock role of kcm's own identity allows almost no write.
    """

    _given = False

    def emit(self, record: logging.LogRecord) -> None:
        errors = record.args if isinstance(record.args, tuple) else ()
        # Admission answers 403 too. Only the authoriser words it this way.
        if not self._given and any(
            isinstance(e, Forbidden) and " cannot " in str(e) for e in errors
        ):
            self._given = True
            log.warning(
                "kcm's own identity lacks a permission; with the stock RBAC roles, "
                "pass --use-service-account-credentials"
            )


def configure(level: int, *, as_json: bool, hint_at_accounts: bool, shadow: bool = False) -> None:
    configure_logging(level, json=as_json)
    root = logging.getLogger()
    if not as_json:
        root.handlers[0].setFormatter(KlogFormatter())
    if shadow:
        root.handlers[0].addFilter(is_worth_logging)
    if hint_at_accounts:
        root.addHandler(_AccountsHint())
