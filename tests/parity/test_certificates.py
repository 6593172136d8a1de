"""csrapproving, csrsigning and csrcleaner; bootstrap tokens; and a node that joins with them."""

import asyncio
import base64
import hmac
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml
from cryptography import x509
from cryptography.x509.name import _ASN1Type
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from accounts import bootstrap_token, connect_as, who_is
from certificates import (
    CLIENT,
    CLIENT_AUTH,
    KUBELET_CLIENT,
    KUBELET_SERVING,
    NODE,
    PEM,
    SERVER_AUTH,
    ec_key,
    extension,
    request,
    rsa_key,
    self_signed,
    with_condition,
    write_authority,
    write_key,
)
from commands import kubectl
from own_loop import run_on_own_loop
from pyinformer import Client
from pyinformer.api import find_condition
from pyinformer.api.certificates.v1 import CertificateSigningRequest
from pyinformer.api.core.v1 import ConfigMap, Secret
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import eventually
from sandbox import becomes, stays

CONTROLLERS = ["csrapproving", "csrsigning", "csrcleaner", "bootstrapsigner", "tokencleaner"]
ROLE = "system:certificates.k8s.io:certificatesigningrequests"
DNS, IP = x509.DNSName("n1.example.com"), x509.IPAddress(ip_address("192.0.2.1"))
EMAIL, URI = x509.RFC822Name("a@example.com"), x509.UniformResourceIdentifier("spiffe://a/b")


@pytest.fixture(scope="module")
def authorities(plane, tmp_path_factory):
    here = tmp_path_factory.mktemp("authorities")
    cluster = plane.ca_file, plane.ca_file.with_suffix(".key")
    return {
        "kubelet-client": cluster,
        "kube-apiserver-client": cluster,
        "kubelet-serving": write_authority(here, "serving", rsa_key()),
    }


@pytest.fixture(scope="module")
def flags(authorities):
    return [
        "--cluster-signing-duration=720h",
        *(f"--cluster-signing-{name}-cert-file={files[0]}" for name, files in authorities.items()),
        *(f"--cluster-signing-{name}-key-file={files[1]}" for name, files in authorities.items()),
    ]


@pytest.fixture(scope="module")
def manager(managers, pytestconfig, flags):
    return run_on_own_loop(
        managers.switch_to(pytestconfig.getoption("manager"), CONTROLLERS, flags)
    )


def latest(client, csr):
    return client.get(CertificateSigningRequest, csr.name)


async def decide(client, csr, type="Approved", at=None):
    return await client.replace(with_condition(csr, type, at), subresource="approval")


async def outcome(client, csr):
    """The certificate, or the message of the failure."""

    async def read():
        status = (await latest(client, csr)).status
        if failed := find_condition(status.conditions, "Failed"):
            assert (failed.reason, status.certificate) == ("SignerValidationFailure", b"")
            return failed.message
        return status.certificate and x509.load_pem_x509_certificate(status.certificate)

    return await eventually(read, 60)


async def approved(client, csr):
    return await outcome(client, await decide(client, await client.create(csr)))


def lifetime(certificate):
    return certificate.not_valid_after_utc - certificate.not_valid_before_utc


async def test_each_signer_issues_what_was_asked_and_never_a_ca(client, authorities):
    be_a_ca = [x509.BasicConstraints(True, None), x509.OCSPNoCheck()]
    subject = "CN=alice,CN=mallory,O=a,O=b,OU=c,DC=dropped"
    asked = {
        "kubelet-client": request(KUBELET_CLIENT, extensions=be_a_ca, expirationSeconds=3600),
        "kubelet-serving": request(KUBELET_SERVING, usages=SERVER_AUTH, names=[IP, DNS]),
        "kube-apiserver-client": request(CLIENT, subject, ["client auth"], expirationSeconds=10**9),
    }
    issued = await asyncio.gather(*(approved(client, csr) for csr in asked.values()))
    for name, certificate in zip(asked, issued, strict=True):
        issuer = x509.load_pem_x509_certificate(authorities[name][0].read_bytes())
        certificate.verify_directly_issued_by(issuer)
        assert extension(certificate, x509.BasicConstraints) == x509.BasicConstraints(False, None)
        assert extension(certificate, x509.OCSPNoCheck) is None
        identifier = extension(certificate, x509.AuthorityKeyIdentifier).key_identifier
        assert identifier == extension(issuer, x509.SubjectKeyIdentifier).digest
    node, serving, user = issued
    assert [lifetime(each) for each in (node, serving, user)] == [
        timedelta(minutes=65),
        timedelta(hours=720),
        timedelta(hours=720),
    ]
    assert node.subject.rfc4514_string() == NODE
    assert user.subject.rfc4514_string() == "CN=alice,OU=c,O=a+O=b"
    assert list(extension(serving, x509.SubjectAlternativeName)) == [DNS, IP]
    assert list(extension(serving, x509.ExtendedKeyUsage)) == [ExtendedKeyUsageOID.SERVER_AUTH]
    assert extension(serving, x509.KeyUsage) == x509.KeyUsage(True, *[False] * 8)
    assert extension(user, x509.KeyUsage) is None


async def test_only_what_an_approver_is_shown_is_signed(client):
    hidden = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "admins", _ASN1Type.UniversalString)
    subject = x509.Name([hidden, x509.NameAttribute(NameOID.COMMON_NAME, "alice")])
    csr, second = request(CLIENT, subject), request(CLIENT, "CN=mallory")
    text = csr.spec.request.replace(b"-\n", b"-\nComment: a header\n\n", 1) + second.spec.request
    certificate = await approved(client, csr.merge({"spec": {"request": text}}))
    assert certificate.subject.rfc4514_string() == "CN=alice"


async def test_what_breaks_a_signers_rules_fails_even_if_approved(client):
    def serving(subject=NODE, usages=SERVER_AUTH, names=(DNS,)):
        return request(KUBELET_SERVING, subject, usages, names)

    no_node = "subject organization is not system:nodes"
    no_name = "subject common name does not begin with system:node:"
    cases = [
        (request(KUBELET_CLIENT, f"{NODE},O=system:masters"), no_node),
        (request(KUBELET_CLIENT, f"{NODE},O=system:nodes"), no_node),
        (request(KUBELET_CLIENT, "CN=system:node:n1"), no_node),
        (request(KUBELET_CLIENT, f"CN=admin,{NODE}"), no_name),
        (request(KUBELET_CLIENT, names=[DNS]), "DNS subjectAltNames are not allowed"),
        (request(KUBELET_CLIENT, names=[IP]), "IP subjectAltNames are not allowed"),
        (request(KUBELET_CLIENT, names=[EMAIL]), "Email subjectAltNames are not allowed"),
        (request(KUBELET_CLIENT, names=[URI]), "URI subjectAltNames are not allowed"),
        (
            request(KUBELET_CLIENT, usages=[*CLIENT_AUTH, "server auth"]),
            "usages did not match [client auth digital signature key encipherment]",
        ),
        (serving("CN=system:node:n1,O=admins"), no_node),
        (serving("CN=n1,O=system:nodes"), no_name),
        (serving(names=[]), "DNS or IP subjectAltName is required"),
        (serving(names=[DNS, URI]), "URI subjectAltNames are not allowed"),
        (
            serving(usages=CLIENT_AUTH),
            "usages did not match [digital signature key encipherment server auth]",
        ),
        (
            request(CLIENT, usages=["client auth", "cert sign"]),
            "invalid usage for client certificate: cert sign",
        ),
        (
            request(CLIENT, usages=["digital signature"]),
            "missing required usage for client certificate: client auth",
        ),
    ]
    found = await asyncio.gather(*(approved(client, csr) for csr, _ in cases))
    assert found == [message for _, message in cases]


async def test_nothing_is_issued_without_approval_or_for_another_signer(client):
    left = [
        await client.create(request(CLIENT)),
        await client.create(request(KUBELET_SERVING, usages=SERVER_AUTH, names=[DNS])),
        await decide(client, await client.create(request(CLIENT)), "Denied"),
        await decide(client, await client.create(request("example.com/other"))),
    ]
    await approved(client, request(CLIENT))
    await stays(lambda: asyncio.gather(*(latest(client, csr) for csr in left)), left)


async def test_a_kubelet_is_approved_only_as_far_as_rbac_allows(plane, client):
    def bind(role, user):
        name = f"{role.rpartition(':')[2]}-{user}"
        return kubectl(
            plane, "create", "clusterrolebinding", name, "--clusterrole", role, "--user", user
        )

    async def approval(csr):
        found = find_condition((await latest(client, csr)).status.conditions, "Approved")
        return found and (found.reason, found.message)

    def because(what):
        return (
            "AutoApproved",
            f"Auto approving {what} client certificate after SubjectAccessReview.",
        )

    user = "system:node:renewing"
    own = f"CN={user},O=system:nodes"
    await bind(f"{ROLE}:selfnodeclient", user)
    async with Client.connect(kubeconfig=plane.kubeconfig_for(user, ["system:nodes"])) as node:
        other = await node.create(request(KUBELET_CLIENT))
        refused = [
            await node.create(request(KUBELET_CLIENT, f"{own},O=admins")),
            await node.create(request(KUBELET_CLIENT, own, names=[DNS])),
            await node.create(request(KUBELET_SERVING, own, SERVER_AUTH, [DNS])),
            await node.create(request(CLIENT, own)),
        ]
        renewal = await node.create(request(KUBELET_CLIENT, own))
    await becomes(lambda: approval(renewal), because("self kubelet"))
    await stays(lambda: approval(other), None)
    await bind(f"{ROLE}:nodeclient", user)
    await becomes(lambda: approval(other), because("kubelet"))
    assert [await latest(client, csr) for csr in refused] == refused


def signature(content, token_id, secret):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = encoded(b'{"alg":"HS256","kid":"%s"}' % token_id.encode())
    digest = hmac.digest(secret.encode(), header + b"." + encoded(content.encode()), "sha256")
    return (header + b".." + encoded(digest)).decode()


@pytest.fixture
async def cluster_info(plane, client):
    """As kubeadm publishes it."""
    ca = base64.b64encode(plane.ca_file.read_bytes()).decode()
    cluster = {"server": plane.server, "certificate-authority-data": ca}
    data = {"kubeconfig": yaml.safe_dump({"clusters": [{"name": "", "cluster": cluster}]})}
    metadata = ObjectMeta(name="cluster-info", namespace="kube-public")
    yield await client.create(ConfigMap(metadata=metadata, data=data))
    await client.delete(ConfigMap, "cluster-info", namespace="kube-public")
    tokens = {"type": "bootstrap.kubernetes.io/token"}
    await client.delete_collection(Secret, namespace="kube-system", field_selector=tokens)


async def test_cluster_info_is_signed_by_exactly_the_tokens_that_may(client, cluster_info):
    async def data():
        return (await client.get(ConfigMap, "cluster-info", namespace="kube-public")).data

    def signed(content, *ids):
        signatures = {f"jws-kubeconfig-{i}": signature(content, i, "0123456789abcdef") for i in ids}
        return {"kubeconfig": content, "other": "kept", **signatures}

    may = {"usage_bootstrap_signing": "true"}
    for secret in [
        bootstrap_token("notfor"),
        bootstrap_token("capita", usage_bootstrap_signing="True"),
        bootstrap_token("differ", "bootstrap-token-entone", **may),
        bootstrap_token("nosecr", token_secret="", **may),
        bootstrap_token("opaque", **may).replace(type="Opaque"),
        bootstrap_token("elsewh", **may).merge({"metadata": {"namespace": "default"}}),
        bootstrap_token("aaaaaa", **may),
        bootstrap_token("bbbbbb", **may, expiration="2099-01-01T00:00:00Z"),
        # The finalizers keep these from the token cleaner, as if it were off.
        *(
            bootstrap_token(name, **may, expiration=at).merge({"metadata": {"finalizers": ["a/b"]}})
            for name, at in [("pastit", "2001-01-01T00:00:00Z"), ("broken", "2099-01-01")]
        ),
    ]:
        await client.create(secret)
    patch = {"data": {"kubeconfig": "é", "other": "kept", "jws-kubeconfig-stale0": "x"}}
    await client.patch(ConfigMap, "cluster-info", patch, namespace="kube-public")
    await becomes(data, signed("é", "aaaaaa", "bbbbbb"))
    await client.delete(Secret, "bootstrap-token-aaaaaa", namespace="kube-system")
    await becomes(data, signed("é", "bbbbbb"))
    for name in "pastit", "broken":
        released = {"metadata": {"finalizers": None}}
        await client.patch(Secret, f"bootstrap-token-{name}", released, namespace="kube-system")


async def test_bootstrap_tokens_go_when_they_expire(client, cluster_info):
    async def left():
        found = await client.list(Secret, namespace="kube-system")
        return {each.name[-6:] for each in found if each.name.endswith("xp")}

    soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    for secret in [
        bootstrap_token("nonexp"),
        bootstrap_token("latexp", expiration="2099-01-01T00:00:00+01:00"),
        bootstrap_token("typexp", expiration="2001-01-01T00:00:00Z").replace(type="Opaque"),
        bootstrap_token("oldexp", expiration="2001-01-01T00:00:00Z"),
        bootstrap_token("badexp", expiration="2099-01-01"),
        bootstrap_token("nowexp", expiration=soon),
    ]:
        await client.create(secret)
    await becomes(left, {"nonexp", "latexp", "typexp"})


async def test_a_node_joins_with_a_bootstrap_token(plane, client, cluster_info, tmp_path):
    reader = "--user=system:anonymous", "--role=info", "-nkube-public"
    await kubectl(plane, "create", "role", "info", "--verb=get", "--resource=cm", "-nkube-public")
    await kubectl(plane, "create", "rolebinding", "info", *reader)
    for name, role in ("ask", "system:node-bootstrapper"), ("get", f"{ROLE}:nodeclient"):
        grant = "--clusterrole", role, "--group=system:bootstrappers"
        await kubectl(plane, "create", "clusterrolebinding", f"joining-{name}", *grant)
    usages = {"usage_bootstrap_signing": "true", "usage_bootstrap_authentication": "true"}
    await client.create(bootstrap_token("joinme", **usages))
    token_id, secret = "joinme", "0123456789abcdef"

    # The node knows the token and the address, and trusts nothing until the signature holds.
    async with connect_as(
        plane, {}, {"server": plane.server, "insecure-skip-tls-verify": True}
    ) as anyone:

        async def verified():
            data = (await anyone.get(ConfigMap, "cluster-info", namespace="kube-public")).data
            assert data.get(f"jws-kubeconfig-{token_id}") == signature(
                data["kubeconfig"], token_id, secret
            )
            return yaml.safe_load(data["kubeconfig"])["clusters"][0]["cluster"]

        cluster = await eventually(verified)
    key = ec_key()
    async with connect_as(plane, {"token": f"{token_id}.{secret}"}, cluster) as joining:
        csr = await joining.create(request(KUBELET_CLIENT, key=key))
        (tmp_path / "node.crt").write_bytes((await outcome(joining, csr)).public_bytes(PEM))
    files = {
        "client-certificate": tmp_path / "node.crt",
        "client-key": write_key(tmp_path / "k", key),
    }
    user = await who_is(plane, {name: str(path) for name, path in files.items()})
    assert (user.username, user.groups) == (
        "system:node:n1",
        ("system:nodes", "system:authenticated"),
    )


async def test_requests_that_are_finished_with_are_deleted(client, pytestconfig):
    if pytestconfig.getoption("manager") == "go":
        pytest.skip("the Go binary looks before its cache has synced, and then once an hour")
    now = datetime.now(UTC)

    async def made(condition=None, hours=0, valid_until=None):
        csr = await client.create(request("example.com/other"))
        if condition == "Failed":
            failed = with_condition(csr, condition, now - timedelta(hours=hours))
            csr = await client.replace(failed, subresource="status")
        elif condition:
            csr = await decide(client, csr, condition, now - timedelta(hours=hours))
        if valid_until:
            certificate = self_signed(ec_key(), "x", valid_until).public_bytes(PEM)
            issued = csr.merge({"status": {"certificate": certificate}})
            await client.replace(issued, subresource="status")
        return csr.name

    later, earlier = now + timedelta(1), now - timedelta(1)
    kept = {
        await made(),
        await made("Denied", 0.5),
        await made("Failed", 0.5),
        await made("Approved", 25),
        await made("Approved", 0.5, later),
    }
    gone = {
        await made("Denied", 1.1),
        await made("Failed", 1.1),
        await made("Approved", 1.1, later),
        await made("Approved", 0, earlier),
    }

    async def left():
        return {csr.name for csr in await client.list(CertificateSigningRequest)} & (kept | gone)

    await becomes(left, kept)
