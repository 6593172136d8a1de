"""The HTTP routes of a manager's webhooks, with their metrics and a limit on a connection's age."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from weakref import WeakKeyDictionary

from aiohttp import web

from pyinformer.client import Client
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.webhooks import conversion, review
from pyinformer.runtime.webhooks.admission import Webhook

_Handler = Callable[[web.Request], Awaitable[web.Response]]

_MAX_CONNECTION_SECONDS = 2
"""An open connection stays with a pod that has left its Service. If it were still in use when the
pod stops, the request that is on its way would fail, and the API server does not try again."""


def webhook_routes(
    webhooks: Iterable[Webhook],
    converter: conversion.Converter | None,
    client: Client,
    metrics: Metrics,
) -> list[web.RouteDef]:
    read_only = client.transport.hooks.read_only or "for a webhook"
    client = client.with_hooks(needs_namespace=True, read_only=read_only)
    answers: dict[str, _Handler] = {
        webhook.path: partial(review.answer, webhook, client) for webhook in webhooks
    }
    if converter is not None:
        answers[conversion.PATH] = partial(conversion.answer, converter)
    return [_route(path, answer, metrics) for path, answer in answers.items()]


def _route(path: str, answer: _Handler, metrics: Metrics) -> web.RouteDef:
    # aiohttp has one task for each connection.
    first_used: WeakKeyDictionary[asyncio.Task[None], float] = WeakKeyDictionary()

    async def handle(http: web.Request) -> web.Response:
        now = asyncio.get_running_loop().time()
        age = now - first_used.setdefault(http.task, now)
        code = 500
        with (
            metrics.open_reviews.labels(path).track_inprogress(),
            metrics.review_time.labels(path).time(),
        ):
            try:
                response = await answer(http)
                code = response.status
            except web.HTTPException as refusal:
                code = refusal.status
                raise
            finally:
                metrics.reviews.labels(path, code).value += 1
        if age > _MAX_CONNECTION_SECONDS:
            response.force_close()
        return response

    return web.post(path, handle)
