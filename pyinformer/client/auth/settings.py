"""The members of a kubeconfig that the client uses. Like kubectl, it ignores any others."""

from typing import Any, Literal, Required, TypedDict


class Variable(TypedDict, total=False):
    name: Required[str]
    value: str


class Plugin(TypedDict, total=False):
    apiVersion: Required[str]
    command: Required[str]
    args: list[str]
    env: list[Variable]
    installHint: str
    interactiveMode: Literal["", "Never", "IfAvailable", "Always"]
    provideClusterInfo: bool


class AuthProvider(TypedDict, total=False):
    name: Required[str]
    config: dict[str, str]


class Context(TypedDict, total=False):
    cluster: str
    user: str
    namespace: str


Cluster = TypedDict(
    "Cluster",
    {
        "server": str,
        "certificate-authority": str,
        "certificate-authority-data": str,
        "insecure-skip-tls-verify": bool,
        "tls-server-name": str,
        "proxy-url": str,
        "extensions": list[dict[str, Any]],
    },
    total=False,
)

User = TypedDict(
    "User",
    {
        "client-certificate": str,
        "client-certificate-data": str,
        "client-key": str,
        "client-key-data": str,
        "token": str,
        "tokenFile": str,
        "username": str,
        "password": str,
        "exec": Plugin,
        "auth-provider": AuthProvider,
        "as": str,
        "as-uid": str,
        "as-groups": list[str],
        "as-user-extra": dict[str, list[str]],
    },
    total=False,
)

SECTIONS: dict[str, Any] = {"context": Context, "cluster": Cluster, "user": User}
