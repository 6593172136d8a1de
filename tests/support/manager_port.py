"""The HTTPS port of a manager under test."""

import re
import ssl

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from ports import free_port
from waiting import eventually


def trusting_anyone(*pair):
    """A client's TLS context, with a certificate and its key if those are given."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if pair:
        context.load_cert_chain(*pair)
    return context


class ManagerPort:
    def __init__(self, open_paths="/*", port=None):
        port = port or free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.flags = [
            *(f"--secure-port={port}", "--bind-address=127.0.0.1"),
            f"--authorization-always-allow-paths={open_paths}",
        ]

    async def get(self, path, tls=False, **options):
        """The reply, with its body read. It is None if there is no connection or no handshake."""
        try:
            async with aiohttp.ClientSession() as http:
                reply = await http.get(self.url + path, ssl=tls, **options)
                await reply.read()
                return reply
        except aiohttp.ClientConnectionError:
            return None

    async def admits(self, path, tls=False, **options):
        reply = await self.get(path, tls, **options)
        return reply is not None and reply.status == 200

    async def opens(self):
        await eventually(lambda: self.admits("/healthz"), 60)

    async def text(self, path="/metrics"):
        return await (await self.get(path)).text()

    async def values(self, path="/metrics"):
        """By texts such as `name{a=1,b=2}`, with the labels in the order of their names."""
        # The parser would add `_total` to the names of some counters.
        lines = (await self.text(path)).split("\n")
        text = "\n".join(line for line in lines if not line.startswith("#"))
        found = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                labels = ",".join(f"{k}={v}" for k, v in sorted(sample.labels.items()))
                found[f"{sample.name}{{{labels}}}" if labels else sample.name] = sample.value
        return found

    async def finishes_its_work(self):
        """Wait until each queue has handed out and got back as many keys as it has now been given.

        Returns how many that is in all.
        """

        async def counts(series):
            found = re.findall(rf'^{series}{{name="(.*)"}} (\S+)$', await self.text(), re.M)
            return {queue: float(count) for queue, count in found}

        async def are_done():
            done = await counts("workqueue_work_duration_seconds_count")
            assert not {queue for queue in added if done.get(queue, 0) < added[queue]}

        await self.opens()
        added = await counts("workqueue_adds_total")
        await eventually(are_done)
        return sum(added.values())
