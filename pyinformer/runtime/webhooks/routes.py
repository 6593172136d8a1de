"""The HTTP routes of a manager's webhooks, with their metrics."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from aiohttp import web

from pyinformer.client import Client
from pyinformer.runtime.observe.metrics import Metrics
from pyinformer.runtime.webhooks import conversion, review
from pyinformer.runtime.webhooks.admission import Webhook

_Handler = Callable[[web.Request], Awaitable[web.Response]]


def webhook_routes(
    webhooks: Iterable[Webhook],
    converter: conversion.Converter | None,
    client: Client,
    metrics: Metrics,
) -> list[web.RouteDef]:
    answers: dict[str, _Handler] = {
        webhook.path: partial(review.answer, webhook, client) for webhook in webhooks
    }
    if converter is not None:
        answers[conversion.PATH] = partial(conversion.answer, converter)
    return [_metered(path, answer, metrics) for path, answer in answers.items()]


def _metered(path: str, answer: _Handler, metrics: Metrics) -> web.RouteDef:
    async def handle(http: web.Request) -> web.Response:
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
                metrics.reviews.labels(path, code).inc()
        return response

    return web.post(path, handle)
