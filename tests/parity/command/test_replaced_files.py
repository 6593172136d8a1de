"""Files that are replaced while the manager stands by or runs."""

import json
import shutil
import ssl
from functools import partial

import aiohttp
import jwt
import pytest
from cryptography import x509

from accounts import token_secret
from certificates import CLIENT, request, with_condition, write_authority
from manager_port import ManagerPort, trusting_anyone
from pyinformer.api.core.v1 import ConfigMap, Namespace, ServiceAccount
from pyinformer.testing.control_plane.pki import Authority
from sandbox import Sandbox, becomes
from waiting import eventually

MASTERS = {"X-Remote-User": "alice", "X-Remote-Group": "system:masters"}


@pytest.fixture
def ns(client, namespace, plane):
    return Sandbox(client, namespace, plane, behave=None)


@pytest.fixture
def authority(tmp_path):
    return partial(Authority, tmp_path)


def admin_of(authority):
    return trusting_anyone(*authority.issue("admin", "admin", ["system:masters"]))


async def published(client, namespace):
    return [each.data["ca.crt"] for each in await client.list(ConfigMap, namespace=namespace)]


async def test_a_new_leader_uses_the_files_of_that_moment(
    start, leases, ns, plane, next_key, tmp_path
):
    ca, ca_key = write_authority(tmp_path, "ca")
    key = shutil.copy(plane.directory / "service-account.key", tmp_path)
    flags = [
        *(f"--root-ca-file={ca}", f"--service-account-private-key-file={key}"),
        *(f"--cluster-signing-cert-file={ca}", f"--cluster-signing-key-file={ca_key}"),
    ]
    await ns.create(ServiceAccount(metadata={"name": "robot"}))
    secret = await ns.create(token_secret("token", "robot"))
    csr = await ns.client.create(request(CLIENT, "CN=someone"))
    await ns.client.replace(with_condition(csr, "Approved"), subresource="approval")
    await leases.give("main", "another")
    port, controllers = ManagerPort(), ["root-ca-cert-publisher", "serviceaccount-token"]

    async def stands_by():
        return "leader_election_master_status{name=main}" in await port.values()

    async def filled():
        return (await ns.get(secret)).data

    async def issued():
        return (await ns.client.get(type(csr), csr.name)).status.certificate

    async with start([*controllers, "csrsigning"], *flags, *leases.flags, *port.flags):
        await port.opens()
        await eventually(stands_by)
        write_authority(tmp_path, "ca")
        shutil.copy(next_key, key)
        await leases.give("main", "")
        # The first values must be right, since a pod may start with them.
        assert await eventually(lambda: published(ns.client, ns.name)) == [ca.read_text()]
        data = await eventually(filled)
        assert data["ca.crt"] == ca.read_bytes()
        assert jwt.get_unverified_header(data["token"])["alg"] == "RS256"
        certificate = x509.load_pem_x509_certificate(await eventually(issued))
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(ca.read_bytes()))


async def test_a_half_written_root_ca_is_not_published(start, ns, plane, tmp_path, pytestconfig):
    """The Go binary reads the file only when it is elected. kcm follows it after that too."""
    follows = pytestconfig.getoption("manager") == "kcm"
    ca, _ = write_authority(tmp_path, "ca")
    old, new = ca.read_text(), write_authority(tmp_path, "new")[0].read_text()
    await ns.create(ServiceAccount(metadata={"name": "robot"}))
    secret = await ns.create(token_secret("token", "robot"))
    key = plane.directory / "service-account.key"
    flags = f"--root-ca-file={ca}", f"--service-account-private-key-file={key}"

    async def in_secret():
        return (await ns.get(secret)).data.get("ca.crt")

    async with start(["root-ca-cert-publisher", "serviceaccount-token"], *flags) as manager:
        await eventually(lambda: published(ns.client, ns.name), 60)
        ca.write_text(new + old[:200])
        if follows:
            await eventually(lambda: "keeping the last good" in manager.log.read_text())
        later = await ns.client.create(Namespace(metadata={"name": f"{ns.name}-later"}))
        assert await eventually(lambda: published(ns.client, later.name)) == [old]
        ca.write_text(new + old)
        expected = new + old if follows else old
        await becomes(partial(published, ns.client, ns.name), [expected])
        await becomes(in_secret, expected.encode())


async def test_the_port_follows_its_files(start, authority, tmp_path):
    old, new, old_proxies, new_proxies = map(authority, ["old", "new", "front-1", "front-2"])
    clients = shutil.copy(old.certificate, tmp_path / "clients.pem")
    proxies = shutil.copy(old_proxies.certificate, tmp_path / "proxies.pem")
    served, named = old.issue("served", "kcm"), old_proxies.issue("named", "kcm")
    port = ManagerPort("/healthz")
    flags = [
        *(f"--client-ca-file={clients}", f"--requestheader-client-ca-file={proxies}"),
        *(f"--tls-cert-file={served[0]}", f"--tls-private-key-file={served[1]}"),
        f"--tls-sni-cert-key={named[0]},{named[1]}:*.example.test",
        "--requestheader-allowed-names=proxy",
    ]

    async def is_served_by(ca, name=None):
        tls = ssl.create_default_context(cafile=ca.certificate)
        tls.check_hostname = False
        return await port.admits("/healthz", tls, server_hostname=name)

    def is_proxy(ca, name="proxy"):
        return port.admits("/metrics", trusting_anyone(*ca.issue("proxy", name)), headers=MASTERS)

    async with start(["ttl"], *flags, *port.flags), aiohttp.ClientSession() as kept_open:
        await port.opens()
        old_admin, new_admin = admin_of(old), admin_of(new)

        async def status_of_old_admin():
            async with kept_open.get(f"{port.url}/metrics", ssl=old_admin) as reply:
                await reply.read()
                return reply.status

        assert await status_of_old_admin() == 200
        assert not await port.admits("/metrics", new_admin)
        assert await is_proxy(old_proxies)
        assert not await is_proxy(old_proxies, "stranger")
        # Neither CA does the other's work.
        assert not await is_proxy(old)
        assert not await port.admits("/metrics", admin_of(old_proxies))
        assert await is_served_by(old)
        assert await is_served_by(old_proxies, "a.example.test")

        # The proxies' file is the barrier, which shows that the other two have been read.
        clients.write_text(new.certificate.read_text()[:300])
        served[0].write_text("")
        shutil.copy(new_proxies.certificate, proxies)
        await eventually(lambda: is_proxy(new_proxies))
        assert not await is_proxy(old_proxies)
        assert await status_of_old_admin() == 200
        assert await is_served_by(old)

        shutil.copy(new.certificate, clients)
        new.issue("served", "kcm")
        new_proxies.issue("named", "kcm")
        await eventually(lambda: port.admits("/metrics", new_admin))
        await eventually(lambda: is_served_by(new))
        await eventually(lambda: is_served_by(new_proxies, "a.example.test"))
        assert await status_of_old_admin() == 401
        assert not await port.admits("/metrics", old_admin)


async def test_the_port_follows_the_clusters_cas(start, client, plane, authority):
    clients, proxies, port = authority("clients"), authority("proxies"), ManagerPort("/healthz")
    own = plane.kubeconfig_for("system:kube-controller-manager")
    admin, proxy = admin_of(clients), trusting_anyone(*proxies.issue("proxy", "proxy"))
    data = {
        "client-ca-file": plane.ca_file.read_text() + clients.certificate.read_text(),
        "requestheader-client-ca-file": proxies.certificate.read_text(),
        "requestheader-username-headers": json.dumps(["X-Remote-User"]),
        "requestheader-group-headers": json.dumps(["X-Remote-Group"]),
    }
    async with start(["ttl"], f"--authentication-kubeconfig={own}", *port.flags):
        await port.opens()
        assert not await port.admits("/metrics", admin)
        name = "extension-apiserver-authentication"
        await client.patch(ConfigMap, name, {"data": data}, namespace="kube-system")
        await eventually(lambda: port.admits("/metrics", admin))
        await eventually(lambda: port.admits("/metrics", proxy, headers=MASTERS))
