"""ServiceAccounts, their token Secrets and the root CA. Both managers get the same key and CA."""

from base64 import b64decode

import jwt

from accounts import token_secret
from pyinformer.api.core.v1 import ConfigMap, Secret, ServiceAccount
from pyinformer.testing.control_plane import pki
from tests.comparison.area import Area
from tests.comparison.normalising import canonical
from tests.comparison.templates import some_of
from waiting import eventually

_SECRETS = "one", "two", "three"


def _flags(directory):
    pki.write_key(directory / "tokens.key")
    pki.Authority(directory, "root")
    return [
        f"--service-account-private-key-file={directory / 'tokens.key'}",
        f"--root-ca-file={directory / 'root.crt'}",
    ]


async def create(user):
    name = user.free_name(ServiceAccount, "robot", "builder")
    members = some_of(user, secrets=[[{"name": each} for each in _SECRETS]])
    manifest = ServiceAccount.from_dict({"metadata": {"name": name}, **members})
    return await user.create(manifest, members)


async def create_token(user):
    name, account = user.free_name(Secret, *_SECRETS), user.pick(ServiceAccount)
    flaw = user.choose({}, {}, {}, {}, {"account": "absent"}, {"uid": "an-earlier-one"})
    details = {"account": account.name} | flaw
    extra = some_of(user, extra=[b"kept"], namespace=[b"elsewhere"])
    return await user.create(token_secret(name, **details, **extra), [details, list(extra)])


async def damage_token(user):
    change = user.choose({"token": None}, {"namespace": None}, {"ca.crt": None}, {"ca.crt": "b2xk"})
    return await user.patch(user.pick(Secret), data=change)


async def damage_root_ca(user):
    change = user.choose(
        {"data": {"ca.crt": "old"}},
        {"data": {"extra": "more"}},
        {"metadata": {"annotations": None}},
        {"metadata": {"annotations": {"kubernetes.io/description": "ours", "note": "kept"}}},
        {"metadata": {"labels": {"team": "ours"}}},
    )
    return await user.patch(user.pick(ConfigMap), **change)


async def delete(user):
    return await user.delete(user.pick(ServiceAccount, Secret, ConfigMap), ["Background"])


async def _pulse(ns, number):
    await ns.create(token_secret("probe", "absent"))
    for each in [*await ns.list(ConfigMap), *await ns.list(ServiceAccount)]:
        await ns.delete(each)

    async def is_restored():
        return (
            not await ns.list(Secret) and await ns.list(ConfigMap) and await ns.list(ServiceAccount)
        )

    await eventually(is_restored, timeout=120)


def _tokens(obj):
    """A token is compared by what it says, which includes its account's UID."""
    encoded = obj["kind"] == "Secret" and obj.get("data", {}).get("token")
    if not encoded:
        return {}
    parts = jwt.decode_complete(b64decode(encoded), options={"verify_signature": False})
    return {encoded: f"<token {canonical([parts['header'], parts['payload']])}>"}


AREA = Area(
    controllers=["serviceaccount", "serviceaccount-token", "root-ca-cert-publisher"],
    flags=_flags,
    kinds=[ServiceAccount, Secret, ConfigMap],
    actions={create: 3, create_token: 5, damage_token: 3, damage_root_ca: 2, delete: 4},
    pulse=_pulse,
    is_busy=lambda obj: isinstance(obj, Secret) and "token" not in obj.data,
    generated=_tokens,
)
