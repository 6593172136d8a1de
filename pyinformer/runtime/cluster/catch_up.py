"""Catching a cache up with the server for many callers at once."""

import asyncio
import itertools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from pyinformer._async.backoff import jittered_backoff
from pyinformer.api import DecodeError
from pyinformer.cache.informer import Informer
from pyinformer.client import KubernetesError

log = logging.getLogger("pyinformer.runtime")

_CONCURRENT_LISTS = 4
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0

_numbers = itertools.count(1)


@dataclass
class _Callers:
    """The callers that wait for one namespace of one informer."""

    names: dict[int, str | None] = field(default_factory=dict)
    """The object that each caller asks about, by call number. None is the whole namespace."""
    served_up_to: int = 0
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _Lists:
    by_namespace: dict[str, _Callers] = field(default_factory=dict)
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_CONCURRENT_LISTS))


_lists: WeakKeyDictionary[Informer[Any], _Lists] = WeakKeyDictionary()


async def catch_up(informer: Informer[Any], namespace: str, name: str | None) -> None:
    """`informer.catch_up`, tried until it works.

    Writes time out together when the server is overloaded. So a namespace has one list at a time,
    which serves everyone who asked before it began, and one backoff.
    """
    lists = _lists.setdefault(informer, _Lists())
    callers, number = lists.by_namespace.setdefault(namespace, _Callers()), next(_numbers)
    callers.names[number] = name
    try:
        async with callers.listing:
            failures = 0
            while callers.served_up_to < number:
                try:
                    async with lists.slots:
                        last, only = (
                            next(reversed(callers.names)),
                            _only_name(callers.names.values()),
                        )
                        await informer.catch_up(namespace=namespace or None, name=only)
                    callers.served_up_to = last
                except (KubernetesError, DecodeError) as error:
                    log.debug("cannot yet tell whether %s is fresh: %s", informer, error)
                    failures += 1
                    await asyncio.sleep(jittered_backoff(failures, _FIRST_RETRY, _LONGEST_RETRY))
    finally:
        del callers.names[number]
        if not callers.names:
            del lists.by_namespace[namespace]


def _only_name(names: Iterable[str | None]) -> str | None:
    first, *others = set(names)
    return None if others else first
