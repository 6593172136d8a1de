"""Reaching the control plane's etcd, behind the API server's back."""

import asyncio


def etcdctl(plane, *arguments):
    return plane.etcd_tools.etcdctl(*arguments)


async def run_etcdctl(plane, *arguments):
    command = etcdctl(plane, *arguments)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    assert await process.wait() == 0


async def compact(plane, version):
    """Make etcd forget every version before this one."""
    await run_etcdctl(plane, "compact", str(version))
