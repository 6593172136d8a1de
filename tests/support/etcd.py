"""Reaching the control plane's etcd, behind the API server's back."""

import asyncio
import re


def etcdctl(plane, *arguments):
    command = " ".join(map(str, plane._api_server_command))
    flags = dict(re.findall(r"--etcd-(\w+)=(\S+)", command))
    return [
        plane.binary("etcdctl"),
        f"--endpoints={flags['servers']}",
        f"--cacert={flags['cafile']}",
        f"--cert={flags['certfile']}",
        f"--key={flags['keyfile']}",
        "--dial-timeout=30s",
        "--command-timeout=30s",
        *arguments,
    ]


async def compact(plane, version):
    """Make etcd forget every version before this one."""
    command = etcdctl(plane, "compact", str(version))
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    assert await process.wait() == 0
