"""An operator, run as its manifests say, and a real Prometheus that scrapes it as they say."""

import asyncio
import json
import re
import ssl
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import yaml

from commands import PYINFORMER, finish, kubectl
from objects import config_map
from ports import free_port
from pyinformer import Manager
from pyinformer.client import ConfigError
from pyinformer.runtime import Serving
from pyinformer.testing.control_plane.binaries import fetch
from pyinformer.testing.control_plane.pki import Authority
from waiting import eventually

SOURCE = """
import time
from pyinformer import Manager
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.workqueue import ExponentialRateLimiter

manager = Manager("NAME", namespace="NAME")

@manager.controller(ConfigMap, rate_limiter=ExponentialRateLimiter(1, 1))
async def reconcile(config, ctx):
    if config.name == "blocking":
        time.sleep(1.5)
        ctx.requeue_after(1)
    else:
        await ctx.client.get(ConfigMap, "forbidden", namespace="default")

@manager.validating(ConfigMap)
async def check(config, admission):
    raise ValueError
"""
PATIENCE = 120


@pytest.fixture(scope="module")
def prometheus():
    failure = "cannot fetch Prometheus from conda-forge: {error}"
    return fetch("prometheus-2", ["prometheus 2.*"], failure, lambda: None) / "prometheus"


@asynccontextmanager
async def started(log, *command):
    with Path(log).open("wb") as output:
        process = await asyncio.create_subprocess_exec(*command, stderr=output)
    try:
        yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        print(Path(log).read_text()[-3000:])


async def fetched(url, token=None, tls=False, method="GET", **options):
    """The status and the text of the reply, or None if nothing listens yet."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        async with (
            aiohttp.ClientSession() as http,
            http.request(method, url, ssl=tls, headers=headers, **options) as reply,
        ):
            return reply.status, await reply.text()
    except aiohttp.ClientConnectionError:
        return None, ""


async def status_of(url, token=None, tls=False):
    return (await fetched(url, token, tls))[0]


async def test_the_dashboard_and_the_alerts_find_their_series(
    command, plane, client, namespace, prometheus
):
    Path("big.py").write_text(SOURCE.replace("NAME", namespace))
    Authority(Path(), "ca").issue("tls", "webhook")
    printed = command("manifests", "big", "-n", namespace, "--monitoring", "--shards=2")[1]
    documents = list(yaml.safe_load_all(printed))
    by_kind = {each["kind"]: each for each in documents}
    rbac = [each for each in documents if re.search("Role|Account|Secret", each["kind"])]
    await kubectl(plane, "apply", "-f-", stdin=yaml.safe_dump_all(rbac))
    own, reader = [
        (await kubectl(plane, "create", "token", "-n", namespace, name)).strip()
        for name in (namespace, by_kind["Secret"]["metadata"]["name"])
    ]
    kubeconfig = json.loads(plane.kubeconfig.read_text())
    kubeconfig["users"][0]["user"] = {"token": own}
    Path("kubeconfig").write_text(json.dumps(kubeconfig))
    for name in "blocking", "failing":
        await client.create(config_map(name, namespace))

    (container,) = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"]
    at = {each["name"]: f"127.0.0.1:{free_port()}" for each in container["ports"]}
    flags = " ".join(container["command"][1:]).replace("/etc/webhook", ".")
    for each in container["ports"]:
        flags = flags.replace(f"=:{each['containerPort']}", f"={at[each['name']]}")
    flags += f" --kubeconfig=kubeconfig --leader-elect-namespace={namespace} --trace-address=off"

    monitor, (endpoint,) = by_kind["ServiceMonitor"], by_kind["ServiceMonitor"]["spec"]["endpoints"]
    (service,) = (
        each
        for each in documents
        if each["kind"] == "Service"
        and monitor["spec"]["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
    )
    (port,) = (each for each in service["spec"]["ports"] if each["name"] == endpoint["port"])
    assert endpoint["authorization"]["credentials"]["name"] == by_kind["Secret"]["metadata"]["name"]
    # The Prometheus operator names the job after the Service, and adds these two labels.
    target = {"targets": [at[port["targetPort"]]], "labels": {"namespace": namespace, "pod": "p"}}
    job = {
        "job_name": service["metadata"]["name"],
        "scheme": endpoint["scheme"],
        "authorization": {"credentials": reader},
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"]},
        "static_configs": [target],
    }
    settings = {
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [job],
        "rule_files": ["rules"],
    }
    Path("prometheus.yml").write_text(yaml.safe_dump(settings))
    Path("rules").write_text(yaml.safe_dump(by_kind["PrometheusRule"]["spec"]))
    api = f"127.0.0.1:{free_port()}"

    async def results(query):
        status, text = await fetched(f"http://{api}/api/v1/query", params={"query": query})
        assert status == 200, (query, text)
        return json.loads(text)["data"]["result"]

    alerts = {
        rule["alert"].removeprefix(namespace.title().replace("-", "")): rule["expr"]
        for rule in by_kind["PrometheusRule"]["spec"]["groups"][0]["rules"]
    }
    (dashboard,) = map(json.loads, by_kind["ConfigMap"]["data"].values())
    targets = [each for panel in dashboard["panels"] for each in panel["targets"]]
    assert (len(targets), len(alerts)) == (15, 10)

    async def has_every_series():
        await fetched(f"https://{at['webhook']}{path}", method="POST", json=review)
        for each in targets:
            query = each["expr"].replace("$__rate_interval", "5m").replace("$namespace", namespace)
            labels = re.findall(r"{{(\w+)}}", each["legendFormat"])
            is_linux_only = "process_" in query and sys.platform != "linux"
            found = [{*labels} <= one["metric"].keys() for one in await results(query)]
            assert is_linux_only or (found and all(found)), query
        for query in alerts.values():
            for selector in re.findall(r"\w+{.*?}", query):
                assert await results(selector), selector
        firing = {name for name, query in alerts.items() if await results(query)}
        assert firing >= {"ReconcilesFailing", "WebhookFailing"}
        assert not firing & {"Down", "HasNoLeader", "ShardsUnheld", "QueueBacklog"}
        return True

    (hook,) = by_kind["ValidatingWebhookConfiguration"]["webhooks"]
    path = hook["clientConfig"]["service"]["path"]
    request = {"uid": "u", "operation": "CREATE", "object": config_map("c", namespace).to_dict()}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    async def is_probed():
        probes = container["livenessProbe"]["httpGet"], container["readinessProbe"]["httpGet"]
        return [await status_of(f"http://{at[p['port']]}{p['path']}") for p in probes] == [200] * 2

    async def is_down():
        return await results(alerts["Down"]) and await results(alerts["ShardsUnheld"])

    async with started("prometheus.log", prometheus, f"--web.listen-address={api}"):
        async with started("operator.log", *PYINFORMER, *flags.split()):
            await eventually(is_probed, timeout=PATIENCE)
            assert await status_of(f"http://{at['health']}/metrics") == 404
            callers = None, "forged", own, reader
            statuses = [await status_of(f"https://{at['metrics']}/metrics", t) for t in callers]
            assert statuses == [403, 401, 403, 200]
            await eventually(has_every_series, timeout=PATIENCE)
        await eventually(is_down, timeout=PATIENCE)
    await kubectl(plane, "delete", "-f-", stdin=yaml.safe_dump_all(rbac))


async def test_metrics_are_served_with_a_given_certificate(client, tmp_path):
    authority, manager = Authority(tmp_path, "ca"), Manager("test")
    serving = Serving(metrics="127.0.0.1:0", metrics_certificates=tmp_path)
    with pytest.raises(ConfigError, match=r"cannot read .*tls\.crt"):
        await manager.run(client, serving=serving)
    authority.issue("tls", "metrics")
    trusting, manager = ssl.create_default_context(cafile=authority.certificate), Manager("test")
    async with manager.running(client, serving=serving):
        assert (
            await status_of(f"https://{manager.addresses['metrics']}/metrics", None, trusting)
            == 403
        )


async def test_a_manager_without_that_port_does_not_import_it():
    code = "import sys, pyinformer.cli.run; print([m for m in sys.modules if '.https' in m])"
    assert (await finish(sys.executable, "-c", code)).out == "[]\n"
