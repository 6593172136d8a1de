"""Running a kubeconfig's exec plug-in, and reading the ExecCredential that it prints."""

import asyncio
import json
import math
import os
import re
import subprocess
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio
import msgspec

from pyinformer._async.own_threads import in_own_thread
from pyinformer.client import go_yaml
from pyinformer.client.auth.credentials import Identity
from pyinformer.client.auth.kubeconfig_schema import Cluster, ExecConfig
from pyinformer.client.auth.secret_files import temporary_file
from pyinformer.client.endpoint import Endpoint

TIMEOUT_SECONDS = 300  # A plug-in may wait for a login in the browser.
_MAX_OUTPUT_BYTES = 1024 * 1024
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_GO_ZERO_TIME = datetime.min.replace(tzinfo=UTC)


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: str | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


def _parse(output: bytes) -> _ExecCredential:
    """Like client-go, this reads output that starts with a brace as JSON, and any other as YAML."""
    if output.lstrip().startswith(b"{"):
        document = json.loads(output.decode(errors="replace"))
    else:
        document = go_yaml.as_go_reads(go_yaml.load(output))
    if isinstance(document, dict):
        # Go matches this one key without regard to case.
        versions = [value for key, value in document.items() if key.lower() == "apiversion"]
        document["apiVersion"] = next(filter(None, reversed(versions)), None)
    return msgspec.convert(document, _ExecCredential)


def _seconds_until(timestamp: str | None) -> float:
    if timestamp is None:
        return math.inf
    with suppress(ValueError, TypeError):  # A time without a zone raises the TypeError.
        # Go also takes an hour of one digit.
        expiry = datetime.fromisoformat(re.sub(r"T(?=\d:)", "T0", timestamp.upper()))
        # A plug-in that is written in Go prints the zero time when it has set none.
        return math.inf if expiry == _GO_ZERO_TIME else (expiry - datetime.now(UTC)).total_seconds()
    raise ValueError("the exec plug-in's expirationTimestamp is not an RFC 3339 time")


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    """What a plug-in with `provideClusterInfo` is told about the cluster."""
    ca = cluster.certificate_authority_data
    if not ca and cluster.certificate_authority:
        ca = Path(cluster.certificate_authority).read_bytes()
    scheme, separator, rest = cluster.proxy_url.partition("://")
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": ca,
        "proxy-url": scheme.lower() + separator + rest,
        "disable-compression": cluster.disable_compression is True,
    }
    configs = (each.extension for each in cluster.extensions if each.name == _CLUSTER_EXTENSION)
    return {key: value for key, value in info.items() if value} | {"config": next(configs, None)}


class ExecPlugin:
    """Runs an exec plug-in. As with kubectl, the plug-in inherits this process's standard error."""

    def __init__(self, config: ExecConfig, cluster: Cluster) -> None:
        self._config = config
        self._cluster = cluster
        self._name = f"the exec plug-in {config.command}"
        self._pem_name = f"exec-{uuid.uuid4().hex}.pem"  # Each new key replaces the last.

    async def identity(self, endpoint: Endpoint) -> Identity:
        """Runs the plug-in once. A timeout or a cancellation kills it."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                output = await self._run()
        except TimeoutError:
            raise ValueError(f"{self._name} did not end in {TIMEOUT_SECONDS} s") from None
        return await in_own_thread(self._identity_from, output, endpoint)

    def _identity_from(self, output: bytes, endpoint: Endpoint) -> Identity:
        try:
            credential = _parse(output)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise ValueError(f"{self._name} printed no ExecCredential: {error}") from None
        if credential.api_version != self._config.api_version:
            version = credential.api_version
            raise ValueError(f"{self._name} answered in {version}, not as configured")
        status, pem_file = credential.status, None
        lifetime = _seconds_until(status.expiration_timestamp)
        if status.client_certificate_data and status.client_key_data:
            pem = f"{status.client_certificate_data}\n{status.client_key_data}"
            pem_file = temporary_file(pem.encode(), self._pem_name)
        elif not status.token:
            raise ValueError(f"{self._name} gave neither a token nor a certificate and key")
        authorization = f"Bearer {status.token.strip()}".strip() if status.token else ""
        return Identity(endpoint.tls(pem_file), authorization, pem_file, lifetime=lifetime)

    def _environment(self, interactive: bool) -> dict[str, str]:
        spec: dict[str, Any] = {"interactive": interactive}
        if self._config.provide_cluster_info:
            spec["cluster"] = _cluster_info(self._cluster)
        info = {"apiVersion": self._config.api_version, "kind": "ExecCredential", "spec": spec}
        # A variable's name may hold "=", since Go only joins the name and the value.
        pairs = (f"{each.name}={each.value}".split("=", 1) for each in self._config.env)
        return {
            **os.environ,
            **dict(pairs),
            "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode(),
        }

    async def _run(self) -> bytes:
        config = self._config
        interactive = config.interactive_mode != "Never" and os.isatty(0)
        if config.interactive_mode == "Always" and not interactive:
            raise ValueError(f"{self._name} needs a terminal")
        environment = await in_own_thread(self._environment, interactive)
        try:
            process = await anyio.open_process(
                [config.command, *config.args],
                stdin=None if interactive else subprocess.DEVNULL,
                stderr=None,
                env=environment,
            )
        except OSError as error:
            fault = f"cannot run {self._name}: {error.strerror}. {config.install_hint}"
            raise ValueError(fault.strip()) from None
        output = bytearray()
        async with process:
            try:
                assert process.stdout is not None
                async for chunk in process.stdout:
                    output += chunk
                    if len(output) > _MAX_OUTPUT_BYTES:
                        raise ValueError(f"{self._name} printed more than 1 MiB")
                code = await process.wait()
            except BaseException:
                with suppress(ProcessLookupError):
                    process.kill()
                raise
        if code:
            raise ValueError(f"{self._name} failed with exit code {code}; see its error output")
        return bytes(output)
