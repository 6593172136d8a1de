"""Reaching the control plane's etcd, behind the API server's back."""

import asyncio


def etcdctl(plane, *arguments):
    return plane._etcd_tools.etcdctl(*arguments)


async def compact(plane, version):
    """Make etcd forget every version before this one."""
    command = etcdctl(plane, "compact", str(version))
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    assert await process.wait() == 0
