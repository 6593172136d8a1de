"""What a `FaultProxy` can do with a request in place of passing it on."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

from aiohttp import web

if TYPE_CHECKING:
    from pyinformer.testing.faults.proxy import FaultProxy


@dataclass(eq=False)
class ProxiedRequest:
    """A request that reached a `FaultProxy`."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    at: float
    """When it came, on the event loop's clock."""
    _http: web.BaseRequest = field(repr=False)
    _certified: list[tuple[str, str]] = field(repr=False)

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch") in ("true", "1")

    def cut(self) -> None:
        """Break its connection."""
        if self._http.transport is not None:
            self._http.transport.abort()


Fault = Callable[["FaultProxy", ProxiedRequest], Awaitable[web.StreamResponse]]


def refuse(code: int, reason: str = "", retry_after: int | None = None, **members: object) -> Fault:
    """A fault: answer with a failure `Status`, which has `members` too, and forward nothing."""
    if not 400 <= code <= 599:
        raise ValueError(f"a refusal needs a code from 400 to 599, not {code}")
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "metadata": {}}
    body = {**status, "code": code, "reason": reason, "message": f"injected {code}", **members}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}

    async def answer(proxy: "FaultProxy", request: ProxiedRequest) -> web.StreamResponse:
        return web.json_response(body, status=code, headers=headers)

    return answer


async def lose_reply(proxy: "FaultProxy", request: ProxiedRequest) -> web.StreamResponse:
    """A fault: the server carries the request out, and the connection breaks."""
    response = web.Response() if request.is_watch else await proxy.forward(request)
    request.cut()
    return response


async def hang(proxy: "FaultProxy", request: ProxiedRequest) -> NoReturn:
    """A fault: forward nothing, and never answer."""
    while True:
        await asyncio.Event().wait()
