"""What the traces hold about one object, in the form that `pyinformer explain` fetches."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from pyinformer.api import ResourceType
from pyinformer.api.kinds import same_kind
from pyinformer.runtime.observe.trace import LOOP_LENGTH, Cause, Trace, TraceEntry
from pyinformer.runtime.settings import HOME

ROUTE = "/debug/trace"
_MAX_ENTRIES = 50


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
    cluster: str = HOME


def explain(
    traces: Iterable[Trace],
    kind: ResourceType,
    namespace: str | None,
    name: str,
    cluster: str = HOME,
) -> list[Explained]:
    """The latest reconciles of the object, and those that it triggered or that wrote to it."""

    def is_the_object(other: ResourceType | None, key: str, its_cluster: str) -> bool:
        where, _, called = key.rpartition("/")
        is_named = called == name and where in ("", namespace or where)
        return is_named and its_cluster == cluster and same_kind(other, kind)

    found = [
        explained(trace, entry)
        for trace in traces
        for entry in trace
        if is_the_object(entry.kind, entry.key, trace.cluster)
        or any(
            is_the_object(each.kind, each.key, each.cluster or trace.cluster)
            for some in (entry.request.causes, entry.writes)
            for each in some
        )
    ]
    return sorted(found, key=lambda each: each.at)[-_MAX_ENTRIES:]


def explained(trace: Trace, entry: TraceEntry) -> Explained:
    request = entry.request
    return Explained(
        trace.controller,
        entry.kind.kind if entry.kind else "",
        entry.key,
        entry.at,
        [*map(_cause, request.causes), *_others(request.more_causes, "later")],
        request.taken_at - request.added_at,
        entry.seconds,
        [*_others(entry.more_writes, "earlier"), *map(str, entry.writes)],
        entry.result,
        entry.streak >= LOOP_LENGTH,
        trace.cluster,
    )


def _others(count: int, which: str) -> list[str]:
    return [f"({count} {which})"] if count else []


def _cause(cause: Cause) -> str:
    where = f" in {cause.cluster}" if cause.cluster else ""
    return f"{cause.kind.kind} {cause.key} {cause.what}{where}" if cause.kind else cause.what
