from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from accounts import bootstrap_token, token_secret, who_is
from certificates import ec_key, write_authority, write_key
from kcm_controllers.identity import pem
from kcm_controllers.identity.bootstrap import BootstrapSigner, expiry_of
from kcm_controllers.identity.legacy_token_cleaner import (
    INVALID_SINCE,
    LAST_USED,
    LegacyTokenCleaner,
    cleanup_action,
    secret_names,
)
from kcm_controllers.identity.serviceaccount_token import TokenController
from kcm_controllers.identity.token_secrets import TokenSigner
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap, Secret, ServiceAccount
from pyinformer.client import ConfigError
from pyinformer.testing import refuse
from sandbox import becomes
from waiting import consistently, eventually
from workloads import with_metadata

CUTOFF = datetime(2030, 6, 15, 12, tzinfo=UTC)
ROBOT = ServiceAccount.from_dict({"metadata": {"name": "robot"}, "secrets": [{"name": "t"}]})


@pytest.mark.parametrize(("curve", "algorithm"), [(ec.SECP384R1, "ES384"), (ec.SECP521R1, "ES512")])
def test_the_algorithm_follows_the_curve(tmp_path, curve, algorithm):
    key = ec_key(curve)
    token = TokenSigner(write_key(tmp_path / "k", key)).sign(ROBOT, token_secret("t", "robot"))
    assert jwt.decode(token, key.public_key(), [algorithm])["sub"].endswith(":robot")


def test_a_key_that_the_server_cannot_verify_is_refused(tmp_path):
    for key in ed25519.Ed25519PrivateKey.generate(), ec_key(ec.SECP256K1):
        with pytest.raises(ConfigError, match="must hold an RSA key, or an ECDSA key"):
            TokenSigner(write_key(tmp_path / "k", key))


def test_a_private_key_is_never_published_with_the_ca(tmp_path):
    certificate, key = write_authority(tmp_path, "ca")
    public = certificate.read_text()
    certificate.write_text(key.read_text() + public)
    assert pem.ca_bundle(certificate) == public


async def test_a_lagging_cache_neither_costs_a_token_nor_grants_one(
    plane, client, proxy, proxied, namespace
):
    signer = TokenSigner(plane.directory / "service-account.key")
    manager = Manager("test", namespace=namespace)
    manager.add(TokenController(AsyncMock(return_value=signer), AsyncMock(return_value="")))

    def create(obj, **metadata):
        return client.create(with_metadata(obj, namespace=namespace, **metadata))

    async def tokens():
        found = await client.list(Secret, namespace=namespace)
        return {secret.name: secret.data.get("token") for secret in found}

    async def settled():
        found = await tokens()
        return found.keys() == {"t"} and found["t"]

    await create(ROBOT, name="former")
    async with manager.running(proxied):
        await manager.wait_for_sync(30)
        proxy.pause_watches("serviceaccounts")
        await client.delete(ServiceAccount, "former", namespace=namespace)
        await create(ROBOT)
        await create(token_secret("t", "robot"))
        await create(token_secret("late", "former"))
        await create(token_secret("odd", "../robot"))
        token = await eventually(settled)
    assert (await who_is(plane, {"token": token.decode()})).username.endswith(f"{namespace}:robot")


@pytest.mark.parametrize(
    ("labels", "metadata", "account", "expected"),
    [
        ({}, {}, ROBOT, "invalidate"),
        ({}, {}, None, None),
        ({}, {}, ROBOT.replace(secrets=[]), None),
        ({}, {"creationTimestamp": CUTOFF}, ROBOT, None),
        ({}, {"deletionTimestamp": CUTOFF}, ROBOT, None),
        ({}, {"annotations": {"kubernetes.io/service-account.uid": "other"}}, ROBOT, None),
        ({LAST_USED: "2030-06-15"}, {}, ROBOT, None),
        ({LAST_USED: "2030-06-14"}, {}, ROBOT, "invalidate"),
        ({LAST_USED: "20200101"}, {}, ROBOT, None),
        ({INVALID_SINCE: "2030-06-15"}, {}, ROBOT, None),
        ({INVALID_SINCE: "2030-06-14"}, {}, ROBOT, "delete"),
        ({INVALID_SINCE: "2020-13-01"}, {}, ROBOT, "invalidate"),
        ({INVALID_SINCE: "2020-01-01", LAST_USED: "2030-07-01"}, {}, ROBOT, None),
    ],
)
def test_legacy_verdicts(labels, metadata, account, expected):
    changes = {"namespace": "n", "creationTimestamp": "2020-01-01T00:00:00Z", **metadata}
    secret = token_secret("t", "robot", labels).merge({"metadata": changes})
    assert (
        cleanup_action(secret, account and with_metadata(account, namespace="n"), CUTOFF)
        == expected
    )


def test_every_way_in_which_a_pod_uses_a_secret():
    spec = {
        "imagePullSecrets": [{"name": "a"}],
        "ephemeralContainers": [
            {"name": "no", "env": [{"valueFrom": {"secretKeyRef": {"name": "b"}}}]}
        ],
        "volumes": [
            {"name": "no", "projected": {"sources": [{"secret": {"name": "c"}}]}},
            {"csi": {"nodePublishSecretRef": {"name": "d"}}},
            {"azureFile": {"secretName": "e"}},
            {"rbd": {"secretRef": {"name": "f"}}},
            {"configMap": {"name": "no"}},
        ],
    }
    assert "".join(secret_names(spec)) == "abcdef"


async def test_no_token_is_judged_before_its_use_was_tracked_for_a_whole_period(client, namespace):
    for obj in ROBOT, token_secret("t", "robot"):
        await client.create(with_metadata(obj, namespace=namespace))

    async def invalidated():
        return INVALID_SINCE in (await client.get(Secret, "t", namespace=namespace)).metadata.labels

    def after(minutes):
        later = datetime.now(UTC) + timedelta(days=10, minutes=minutes)
        manager = Manager("test", namespace=namespace, clock=lambda: later)
        manager.add(LegacyTokenCleaner(timedelta(days=10).total_seconds()))
        return manager

    async def spared():
        return not await invalidated()

    tracking = "kube-apiserver-legacy-service-account-token-tracking"
    since = {"data": {"since": str(datetime.now(UTC).date() + timedelta(1))}}
    await client.patch(ConfigMap, tracking, since, namespace="kube-system")
    async with (early := after(1)).running(client):
        await early.wait_for_sync(30)
        await consistently(spared)
    async with after(48 * 60).running(client):
        await eventually(invalidated)


async def test_a_token_that_cannot_be_marked_spares_no_other(client, proxy, proxied, namespace):
    await client.create(
        with_metadata(ROBOT.merge({"secrets": [{"name": n} for n in "tu"]}), namespace=namespace)
    )
    for name in "tu":
        await client.create(with_metadata(token_secret(name, "robot"), namespace=namespace))
    allow = proxy.intercept(lambda request: request.path.endswith("/secrets/t"), refuse(403), None)
    manager = Manager("test", namespace=namespace, clock=lambda: datetime.now(UTC) + timedelta(30))
    manager.add(LegacyTokenCleaner(timedelta(days=10).total_seconds()))

    async def invalidated():
        found = await client.list(Secret, namespace=namespace, selector=INVALID_SINCE)
        return [secret.name for secret in found]

    async with manager.running(proxied):
        assert await eventually(invalidated) == ["u"]
        allow()
        await becomes(invalidated, ["t", "u"])


async def test_a_signature_goes_when_its_token_expires(client):
    """The token cleaner does not run here."""
    metadata = {"name": "cluster-info", "namespace": "kube-public"}
    info = ConfigMap.from_dict({"metadata": metadata, "data": {"kubeconfig": "x"}})
    ahead = timedelta()
    manager = Manager("test", clock=lambda: end - timedelta(seconds=0.2) + ahead)
    manager.add(BootstrapSigner())
    end = datetime(2030, 1, 1, tzinfo=UTC)
    token = bootstrap_token("abcdef", expiration=end.isoformat(), usage_bootstrap_signing="true")

    async def keys():
        return set((await client.get(ConfigMap, info.name, namespace=info.namespace)).data)

    async with AsyncExitStack() as stack:
        for obj in info, token:
            await client.create(obj)
            stack.push_async_callback(client.delete, type(obj), obj.name, namespace=obj.namespace)
        async with manager.running(client):
            await becomes(keys, {"kubeconfig", "jws-kubeconfig-abcdef"})
            ahead = timedelta(seconds=1)
            await becomes(keys, {"kubeconfig"})


@pytest.mark.parametrize(
    ("text", "year"),
    [
        ("", None),
        ("2030-01-01T00:00:00Z", 2030),
        ("2030-01-01T00:00:00.123456789-07:00", 2030),
        ("2030-01-01T00:00:00", 1970),
        ("2030-01-01 00:00:00Z", 1970),
        ("2030-02-30T00:00:00Z", 1970),
    ],
)
def test_a_bootstrap_token_whose_expiry_is_unreadable_has_expired(text, year):
    moment = expiry_of(bootstrap_token("abcdef", expiration=text))
    assert (moment and moment.year) == year


def test_a_bundle_that_is_cut_anywhere_in_a_certificate_is_refused(tmp_path):
    first, second = (write_authority(tmp_path, name)[0].read_text() for name in "ab")
    file = tmp_path / "bundle"
    for length in range(1, len(second) - 1):
        file.write_text(first + second[:length])
        with pytest.raises(ConfigError):
            pem.ca_bundle(file)
    file.write_text(text := f"{first}{second}- the end\n----------\n")
    assert pem.ca_bundle(file) == text
