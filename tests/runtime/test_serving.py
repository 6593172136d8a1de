import asyncio
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import uvloop
from aiohttp import web

from pyinformer.runtime.listening import listening
from pyinformer.runtime.serving import ServingCertificate
from pyinformer.testing.control_plane.pki import Authority


async def leave_a_silent_peer(directory):
    authority, served = Authority(directory, "ca"), []
    certificate = await asyncio.to_thread(ServingCertificate, *authority.issue("tls", "webhook"))

    async def answer(request):
        served.append(request.transport.get_extra_info("socket"))
        return web.Response(text="whole")

    def ask(address):
        tls = ssl.create_default_context(cafile=authority.certificate)
        peer = HTTPSConnection(address, context=tls)
        peer.request("GET", "/")
        assert peer.getresponse().read() == b"whole"
        return peer

    async with listening("test", "127.0.0.1:0", [web.get("/", answer)], 1, certificate.tls) as at:
        peer = await asyncio.to_thread(ask, at)
    with closing(peer):
        return served[0].fileno()


@pytest.mark.parametrize("loop_factory", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_a_peer_that_never_says_goodbye_leaves_no_socket_behind(tmp_path, loop_factory):
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        assert runner.run(leave_a_silent_peer(tmp_path)) == -1
