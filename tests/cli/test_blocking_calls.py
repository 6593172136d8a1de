"""Only the end of the process stops a call in a thread, so `pyinformer run` may have to end it."""

import asyncio
import signal

import pytest

from commands import PYINFORMER
from objects import config_map
from pyinformer.api.coordination.v1 import Lease

OPERATOR = """
import asyncio, time
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap

manager = Manager("blocked", namespace="{namespace}", shutdown_timeout=0.1)

@manager.controller(ConfigMap)
async def reconcile(config, ctx):
    await asyncio.to_thread(lambda: (ctx.log.info("in the SDK"), time.sleep(600)))
"""


@pytest.mark.parametrize("cause", ["the Lease is lost", "stopped while"])
async def test_the_process_ends_and_leaves_the_lease_alone(
    plane, client, namespace, tmp_path, cause
):
    (tmp_path / "blocked.py").write_text(OPERATOR.format(namespace=namespace))
    await client.create(config_map("c", namespace))
    flags = (
        f"--kubeconfig={plane.kubeconfig}",
        "--leader-elect",
        "--health-address=127.0.0.1:0",
        "--trace-address=127.0.0.1:0",
    )
    process = await asyncio.create_subprocess_exec(
        *PYINFORMER,
        *("run", "blocked", *flags, f"--leader-elect-namespace={namespace}"),
        cwd=tmp_path,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with asyncio.timeout(60):
            await process.stderr.readuntil(b"in the SDK")
            if cause == "the Lease is lost":
                taken = {"spec": {"holderIdentity": "other"}}
                await client.patch(Lease, "blocked", taken, namespace=namespace)
            else:
                process.send_signal(signal.SIGTERM)
                await process.stderr.readuntil(b"still run in threads")
                process.send_signal(signal.SIGTERM)
            _, said = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    assert (process.returncode, cause in said.decode().splitlines()[-1]) == (1, True)
    assert (await client.get(Lease, "blocked", namespace=namespace)).spec.holder_identity
