"""Running a kubeconfig's exec plug-in.

kubernetes_asyncio's runner is not used: it leaves the process behind on a timeout, hides login
prompts, ignores `provideClusterInfo`, and drops the expiry of a certificate.
"""

import asyncio
import atexit
import math
import os
import shutil
import subprocess
import tempfile
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from pyinformer.client.auth.kubeconfig import Section, replace_file

PLUGIN_SECONDS = 300  # A plug-in may wait for a login in the browser.
_MAX_OUTPUT_BYTES = 1024 * 1024
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


def _cluster_info(cluster: Section) -> Section:
    info = dict(cluster)
    if ca_file := info.pop("certificate-authority", None):
        info.setdefault(
            "certificate-authority-data", b64encode(Path(ca_file).read_bytes()).decode()
        )
    for entry in info.pop("extensions", ()):
        if entry.get("name") == _CLUSTER_EXTENSION:
            info["config"] = entry.get("extension")
    return info


class ExecPlugin:
    """As with kubectl, what the plug-in prints on standard error goes to ours."""

    def __init__(self, settings: Section, cluster: Section) -> None:
        self._settings = settings
        self._cluster = cluster
        self._what = f"the exec plug-in {settings['command']}"
        self._directory: Path | None = None

    async def run(self) -> tuple[Section, float]:
        """The user section that the answer amounts to, and the seconds for which it is valid."""
        try:
            async with asyncio.timeout(PLUGIN_SECONDS):
                answer = msgspec.json.decode(await self._output(), type=_Answer)
        except TimeoutError:
            raise ValueError(f"{self._what} did not end in {PLUGIN_SECONDS} s") from None
        except msgspec.DecodeError as error:
            raise ValueError(f"{self._what} printed no ExecCredential: {error}") from None
        if answer.api_version != self._settings["apiVersion"]:
            raise ValueError(f"{self._what} answered in {answer.api_version}, not as configured")
        status = answer.status
        user = {"token": status.token} if status.token else {}
        if status.client_certificate_data and status.client_key_data:
            pair = f"{status.client_certificate_data}\n{status.client_key_data}"
            user["client-certificate"] = await asyncio.to_thread(self._keep, pair)
        if not user:
            raise ValueError(f"{self._what} gave neither a token nor a certificate and key")
        if status.expiration_timestamp is None:
            return user, math.inf
        return user, (status.expiration_timestamp - datetime.now(UTC)).total_seconds()

    def _keep(self, pair: str) -> str:
        """OpenSSL loads keys only from files. Each new key takes the place of the last."""
        if self._directory is None or not self._directory.exists():
            self._directory = Path(tempfile.mkdtemp(prefix="pyinformer-exec-"))
            atexit.register(shutil.rmtree, self._directory, ignore_errors=True)
        replace_file(self._directory / "client.pem", pair)
        return str(self._directory / "client.pem")

    def _environment(self, interactive: bool) -> dict[str, str]:
        spec: Section = {"interactive": interactive}
        if self._settings.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(self._cluster)
        info = {"apiVersion": self._settings["apiVersion"], "kind": "ExecCredential", "spec": spec}
        return {
            **os.environ,
            **{item["name"]: item.get("value", "") for item in self._settings.get("env", ())},
            "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode(),
        }

    async def _output(self) -> bytearray:
        mode = self._settings.get("interactiveMode")
        interactive = mode != "Never" and os.isatty(0)
        if mode == "Always" and not interactive:
            raise ValueError(f"{self._what} needs a terminal")
        environment = await asyncio.to_thread(self._environment, interactive)
        try:
            process = await anyio.open_process(
                [self._settings["command"], *self._settings.get("args", ())],
                stdin=None if interactive else subprocess.DEVNULL,
                stderr=None,
                env=environment,
            )
        except OSError as error:
            hint = self._settings.get("installHint", "")
            raise ValueError(f"cannot run {self._what}: {error.strerror}. {hint}".strip()) from None
        output = bytearray()
        async with process:
            try:
                assert process.stdout is not None
                async for chunk in process.stdout:
                    output += chunk
                    if len(output) > _MAX_OUTPUT_BYTES:
                        raise ValueError(f"{self._what} printed more than 1 MiB")
                code = await process.wait()
            except BaseException:
                with suppress(ProcessLookupError):
                    process.kill()
                raise
        if code:
            raise ValueError(f"{self._what} failed with exit code {code}; see its error output")
        return output
