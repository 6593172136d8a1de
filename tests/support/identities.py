"""Making credentials, and asking the real server and the real kubectl who presents them."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

from pyinformer import Client
from pyinformer.api.authentication.v1 import SelfSubjectReview, TokenRequest, TokenRequestSpec
from pyinformer.api.core.v1 import ServiceAccount
from pyinformer.api.meta.v1 import ObjectMeta


async def user_info(client):
    return (await client.create(SelfSubjectReview())).status.user_info


async def whoami(client):
    """A user's name, or a service account's without its namespace."""
    return (await user_info(client)).username.rpartition(":")[2]


async def whoami_with(kubeconfig=None, **options):
    async with Client.connect(kubeconfig=kubeconfig, **options) as client:
        return await whoami(client)


async def run_kubectl(plane, kubeconfig, *arguments):
    command = [plane.binary("kubectl"), f"--cache-dir={plane.directory}/kubectl", *arguments]
    environment = {**os.environ, "KUBECONFIG": str(kubeconfig)}
    return await asyncio.to_thread(
        subprocess.run, command, env=environment, input="", capture_output=True, text=True
    )


async def kubectl_whoami(plane, kubeconfig):
    result = await run_kubectl(plane, kubeconfig, "auth", "whoami", "-ojson")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["status"]["userInfo"]["username"].rpartition(":")[2]


async def account_token(client, namespace, name):
    await client.create(ServiceAccount(metadata=ObjectMeta(name=name, namespace=namespace)))
    token = client.subresource(ServiceAccount, name, "token", namespace=namespace)
    return (await token.create(TokenRequest(spec=TokenRequestSpec()))).status.token


def certificate_for(plane, name, groups=()):
    """The paths of a new certificate and its key."""
    user = json.loads(plane.kubeconfig_for(name, groups).read_text())["users"][0]["user"]
    return Path(user["client-certificate"]), Path(user["client-key"])


def certificate_user(plane, name, groups=()):
    certificate, key = certificate_for(plane, name, groups)
    return {"client-certificate": str(certificate), "client-key": str(key)}


def kubeconfig_document(plane, user, cluster=None, **context):
    cluster = {"server": plane.server, "certificate-authority": str(plane.ca_file)} | (
        cluster or {}
    )
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", **context}}],
    }
