"""What the traces hold about one object, in the form that `pyinformer explain` fetches."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from pyinformer.api import ResourceType
from pyinformer.runtime.controller.queue import Cause
from pyinformer.runtime.observe.trace import LOOP, Reconciled, Trace, Written, same_kind

ROUTE = "/debug/trace"
_MOST = 50


class Explained(msgspec.Struct, rename="camel"):
    controller: str
    kind: str
    key: str
    at: datetime
    triggers: list[str]
    waited_seconds: float
    ran_seconds: float
    writes: list[str]
    result: str
    looping: bool


def explain(
    traces: Iterable[Trace], kind: ResourceType, namespace: str | None, name: str
) -> list[Explained]:
    """The latest reconciles of the object, and those that it triggered or that wrote to it."""

    def is_meant(other: ResourceType | None, key: str) -> bool:
        where, _, called = key.rpartition("/")
        return called == name and where in ("", namespace or where) and same_kind(other, kind)

    found = [
        _explained(trace, entry)
        for trace in traces
        for entry in trace
        if is_meant(trace.kind, entry.key)
        or any(is_meant(cause.kind, cause.key) for cause in entry.request.causes)
        or any(is_meant(write.kind, write.key) for write in entry.writes)
    ]
    return sorted(found, key=lambda each: each.at)[-_MOST:]


def _explained(trace: Trace, entry: Reconciled) -> Explained:
    request = entry.request
    return Explained(
        trace.controller,
        trace.kind.kind,
        entry.key,
        entry.at,
        [*map(_cause, request.causes), *_others(request.more_causes, "later")],
        request.taken - request.since,
        entry.ran,
        [*_others(entry.more_writes, "earlier"), *map(describe_write, entry.writes)],
        entry.result,
        entry.streak >= LOOP,
    )


def _others(count: int, which: str) -> list[str]:
    return [f"({count} {which})"] if count else []


def _cause(cause: Cause) -> str:
    return f"{cause.kind.kind} {cause.key} {cause.what}" if cause.kind else cause.what


def describe_write(write: Written) -> str:
    text = f"{write.verb} {write.kind.kind} {write.key}"
    if write.subresource:
        text += f" ({write.subresource})"
    return f"{text}: {write.failure}" if write.failure else text
