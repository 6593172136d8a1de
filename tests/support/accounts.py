"""Token Secrets, and asking the server who a credential is."""

import json
import uuid

from pyinformer import Client
from pyinformer.api.authentication.v1 import SelfSubjectReview
from pyinformer.api.core.v1 import Secret
from pyinformer.api.meta.v1 import ObjectMeta


def token_secret(name, account, labels=None, uid=None, **data):
    annotations = {"kubernetes.io/service-account.name": account}
    if uid:
        annotations["kubernetes.io/service-account.uid"] = uid
    metadata = ObjectMeta(name=name, annotations=annotations, labels=labels)
    return Secret(metadata=metadata, type="kubernetes.io/service-account-token", data=data)


def bootstrap_token(token_id, name=None, **fields):
    data = {"token-id": token_id, "token-secret": "0123456789abcdef"}
    data |= {key.replace("_", "-"): value for key, value in fields.items()}
    return Secret(
        metadata=ObjectMeta(name=name or f"bootstrap-token-{token_id}", namespace="kube-system"),
        type="bootstrap.kubernetes.io/token",
        data={key: value.encode() for key, value in data.items()},
    )


def connect_as(plane, user, cluster=None):
    """`user` and `cluster` are those parts of a kubeconfig."""
    document = json.loads(plane.kubeconfig.read_text())
    document["users"][0]["user"] = user
    document["clusters"][0]["cluster"] = cluster or document["clusters"][0]["cluster"]
    file = plane.directory / f"{uuid.uuid4().hex}.kubeconfig"
    file.write_text(json.dumps(document))
    return Client.connect(kubeconfig=file)


async def who_is(plane, user):
    async with connect_as(plane, user) as client:
        return (await client.create(SelfSubjectReview())).status.user_info
