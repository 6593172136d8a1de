"""A loopback HTTP proxy that stands before the real API server and misbehaves on request."""

import asyncio
import json
import ssl
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

_FORWARDED = ("Accept", "Content-Type", "User-Agent")
_RETURNED = ("Content-Type", "Retry-After", "Warning")


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: bytes
    at: float
    http: web.Request = field(repr=False)

    @property
    def is_watch(self):
        return self.query.get("watch") == "true"

    def cut(self):
        if self.http.transport is not None:
            self.http.transport.abort()


class FaultProxy:
    """Forwards as an administrator. `requests` lists what it was asked."""

    def __init__(self, plane):
        self._plane = plane
        self._rules = []
        self._watches = []
        self._paused = {}
        self.requests = []

    async def __aenter__(self):
        document = json.loads(self._plane.kubeconfig.read_text())
        user = document["users"][0]["user"]
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        tls.load_cert_chain(user["client-certificate"], user["client-key"])
        self._upstream = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout()
        )
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        port = self._runner.addresses[0][1]
        self.server = f"http://127.0.0.1:{port}"
        document["clusters"][0]["cluster"] = {"server": self.server}
        self.kubeconfig = self._plane.directory / f"proxy-{port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(document))
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()
        await self._upstream.close()

    def intercept(self, matches, action, times=1):
        """The next `times` requests that match (None: all) go to `action(proxy, request)`.

        Returns a function that ends the interception.
        """
        rule = {"matches": matches, "action": action, "times": times}
        self._rules.append(rule)
        return lambda: rule.update(times=0)

    def cut_watches(self):
        for request in self._watches:
            request.cut()

    def pause_watches(self, plural):
        """Watches of this resource stay open but forward nothing until `resume_watches`."""
        self._paused.setdefault(plural, asyncio.Event())

    def resume_watches(self, plural):
        self._paused.pop(plural).set()

    async def _handle(self, http):
        now = asyncio.get_running_loop().time()
        request = Request(http.method, http.path, dict(http.query), await http.read(), now, http)
        self.requests.append(request)
        for rule in self._rules:
            if rule["times"] != 0 and rule["matches"](request):
                if rule["times"] is not None:
                    rule["times"] -= 1
                return await rule["action"](self, request)
        return await self.forward(request)

    async def forward(self, request, rewrite=lambda data: data):
        """`rewrite` gets the body, or each line of a watch, and returns the bytes to send."""
        http = request.http
        upstream = await self._upstream.request(
            request.method,
            URL(self._plane.server + http.raw_path, encoded=True),
            data=request.body or None,
            headers={name: http.headers[name] for name in _FORWARDED if name in http.headers},
        )
        headers = {name: upstream.headers[name] for name in _RETURNED if name in upstream.headers}
        try:
            if request.is_watch and upstream.ok:
                return await self._relay(request, upstream, headers, rewrite)
            body = rewrite(await upstream.read())
            return web.Response(status=upstream.status, body=body, headers=headers)
        finally:
            if upstream.connection and upstream.connection.transport:
                upstream.connection.transport.abort()
            upstream.close()

    async def _relay(self, request, upstream, headers, rewrite):
        response = web.StreamResponse(headers=headers)
        self._watches.append(request)
        try:
            await response.prepare(request.http)
            pending = b""
            while True:
                chunk = await upstream.content.readany()
                if paused := self._paused.get(request.path.rpartition("/")[2]):
                    await paused.wait()
                if not chunk:
                    break
                *lines, pending = (pending + chunk).split(b"\n")
                if data := b"".join(rewrite(line + b"\n") for line in lines):
                    await response.write(data)
        except (ConnectionError, aiohttp.ClientError):
            request.cut()
        finally:
            self._watches.remove(request)
        return response


def status_body(code, reason="", **members):
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "metadata": {}}
    return {**status, "code": code, "reason": reason, "message": f"injected {code}", **members}


def refuse(code, reason="", retry_after=None, **members):
    """An action: answer with a failure, and forward nothing."""

    async def action(proxy, request):
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        return web.json_response(status_body(code, reason, **members), status=code, headers=headers)

    return action


def rewriting(rewrite):
    """An action: forward, and change the answer."""
    return lambda proxy, request: proxy.forward(request, rewrite)


async def lose_reply(proxy, request):
    """An action: the server carries the request out, and the connection breaks."""
    response = await proxy.forward(request)
    request.cut()
    return response


async def hang(proxy, request):
    """An action: forward nothing, and never answer."""
    await asyncio.Event().wait()
