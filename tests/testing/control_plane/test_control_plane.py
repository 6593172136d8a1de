import asyncio
import json
import os
import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from processes import mentioning
from pyinformer import Client
from pyinformer.api.core.v1 import Pod
from pyinformer.client import Forbidden
from pyinformer.testing import ControlPlane, ControlPlaneError
from releases import RELEASE
from waiting import eventually

HOLD = """
import asyncio
from pyinformer.testing import ControlPlane

async def main():
    async with ControlPlane() as plane:
        print(plane.directory, flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


async def test_it_is_the_chosen_release_with_rbac(plane, client):
    version = json.loads(await client.request("GET", "/version"))["gitVersion"]
    assert re.match(rf"v{re.escape(RELEASE)}\b", version)
    async with Client.connect(kubeconfig=plane.kubeconfig_for("nobody")) as stranger:
        with pytest.raises(Forbidden, match='User "nobody" cannot list'):
            await stranger.list(Pod)


async def test_etcd_admits_no_user(plane):
    (command,) = [c for c in mentioning(f"--data-dir={plane.directory}") if "watchdog" not in c]
    url = next(word for word in command.split() if "listen-client-urls" in word).partition("=")[2]
    assert url.startswith("https://127.0.0.1:")
    tls = ssl.create_default_context(cafile=plane.directory / "etcd-ca.crt")
    tls.load_cert_chain(plane.directory / "user-1.crt", plane.directory / "user-1.key")
    async with aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.ClientError):
            await session.get(f"{url}/version", ssl=tls)


async def test_nothing_is_left_after_a_kill():
    with subprocess.Popen([sys.executable, "-c", HOLD], stdout=subprocess.PIPE, text=True) as owner:
        try:
            directory = Path((await asyncio.to_thread(owner.stdout.readline)).strip())
            await eventually(lambda: len(mentioning(directory)) == 8)  # Four, and their watchdogs.
        finally:
            os.kill(owner.pid, signal.SIGKILL)
    await eventually(lambda: not mentioning(directory) and not directory.exists())


async def test_a_failed_start_says_why_and_leaves_nothing():
    plane = ControlPlane(api_server_args=["--no-such-flag"])
    with pytest.raises(ControlPlaneError, match=r"(?s)kube-apiserver exited.*no-such-flag"):
        await plane.__aenter__()
    assert not mentioning(plane.directory)
    assert not plane.directory.exists()


async def test_missing_assets_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(ControlPlaneError, match=r"KUBEBUILDER_ASSETS .* has no etcd"):
        await ControlPlane().__aenter__()


async def test_a_spawned_program_is_logged_and_stopped(plane):
    polite = await plane.spawn(
        "polite", ["sh", "-c", "trap 'exit 7' TERM; echo up; while :; do sleep 0.05; done"]
    )
    await eventually(lambda: polite.log.read_text() == "up\n")
    assert polite.exit_code is None
    assert await polite.stop(grace=20) == 7
    missing = await plane.spawn("missing", [plane.directory / "no-such-program"])
    await eventually(lambda: missing.exit_code == 127)
    assert "cannot run" in missing.log.read_text()
