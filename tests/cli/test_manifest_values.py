"""The values that a platform team sets, in the chart and in the kustomization."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from commands import EXAMPLES, kubectl
from tests.cli.test_manifest_formats import edit, kustomized, objects_in

SOURCE = (EXAMPLES / "web.py").read_text()
NAME, HOME = "web-operator", "web-operator-system"
RELEASE = Path(__file__).parents[1] / "compatibility/release"
TERM = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
# The kustomization offers these in its comments.
OF_THE_POD = {
    "imagePullSecrets": [{"name": "registry"}],
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "priorityClassName": "system-cluster-critical",
}
COMMON = OF_THE_POD | {
    "podAnnotations": {"example.com/owner": "platform"},
    "podLabels": {"team": "platform"},
    "serviceAccount": {"annotations": {"example.com/role": "operator"}},
    "args": ["--log-level=debug"],
    "env": [{"name": "REGION", "value": "north"}],
    "volumes": [{"name": "settings", "configMap": {"name": "settings"}}],
    "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings"}],
}
MONITORED = {each: {"enabled": True} for each in ("serviceMonitor", "prometheusRule", "dashboard")}


@pytest.fixture
def render(command, helm):
    """The objects of the chart in `out`, which is written first unless it is there."""

    async def render(values, *flags, fails=False):
        if not Path("out").exists():
            assert command("manifests", "big", "--format=helm", "-o", "out")[0] == 0
        Path("mine.yaml").write_text(yaml.safe_dump(values))
        text = await helm("template", "out", "-n", HOME, "-f", "mine.yaml", *flags, fails=fails)
        return text if fails else objects_in(text)

    return render


def pod_of(objects):
    template = objects["Deployment", HOME, NAME]["spec"]["template"]
    return template["metadata"], template["spec"], template["spec"]["containers"][0]


async def test_each_value_reaches_its_place_and_the_server_takes_it(render, plane):
    more = {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
        "topologySpreadConstraints": [TERM | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
    }
    values = COMMON | more
    values |= {
        "replicaCount": 3,
        "image": {"repository": "example.com/web", "tag": "1.10", "pullPolicy": "Always"},
        "serviceAccount": COMMON["serviceAccount"] | {"name": "ours", "automount": False},
        "podLabels": {"team": "x", "app.kubernetes.io/name": "other"},
        "podSecurityContext": {"runAsUser": None, "fsGroup": 1000680000},
        "securityContext": {"readOnlyRootFilesystem": False},
        "resources": {"limits": {"cpu": 0.5}},
        "replicas": None,
        "livenessProbe": {"timeoutSeconds": 9, "initialDelaySeconds": 0, "httpGet": {"port": 8081}},
        "readinessProbe": {"tcpSocket": {"port": "health"}},
        "envFrom": [{"secretRef": {"name": "s"}}],
        "podDisruptionBudget": {"minAvailable": "50%"},
        "metrics": {"service": {"annotations": {"a": "{{ b }}"}}},
    }
    objects = await render(values)
    metadata, pod, container = pod_of(objects)
    assert objects["Deployment", HOME, NAME]["spec"]["replicas"] == 3
    assert metadata["labels"] == {"team": "x", "app.kubernetes.io/name": NAME}
    assert metadata["annotations"] == values["podAnnotations"]
    assert {key: pod[key] for key in OF_THE_POD | more} == OF_THE_POD | more
    assert (container["image"], container["imagePullPolicy"]) == ("example.com/web:1.10", "Always")
    for key in "args", "env", "envFrom":
        assert container[key] == values[key]
    assert (pod["volumes"][1:], container["volumeMounts"][1:]) == (
        values["volumes"],
        values["volumeMounts"],
    )
    assert pod["securityContext"].keys() == {"runAsNonRoot", "seccompProfile", "fsGroup"}
    assert container["securityContext"]["readOnlyRootFilesystem"] is False
    assert container["resources"]["limits"] == {"cpu": 0.5}
    probe = container["livenessProbe"]
    assert (probe["timeoutSeconds"], probe["httpGet"]["path"]) == (9, "/healthz")
    assert (probe["initialDelaySeconds"], probe["httpGet"]["port"]) == (0, 8081)
    assert container["readinessProbe"] == values["readinessProbe"] | {"timeoutSeconds": 5}

    account = objects["ServiceAccount", HOME, "ours"]
    assert account["metadata"]["annotations"] == COMMON["serviceAccount"]["annotations"]
    assert account["automountServiceAccountToken"] != pod["automountServiceAccountToken"]
    subjects = {each["name"] for obj in objects.values() for each in obj.get("subjects", ())}
    assert subjects == {pod["serviceAccountName"]} == {"ours"}
    budget = objects["PodDisruptionBudget", HOME, NAME]["spec"]
    assert (budget["minAvailable"], "maxUnavailable" in budget) == ("50%", False)
    assert objects["Service", HOME, f"{NAME}-metrics"]["metadata"]["annotations"] == {
        "a": "{{ b }}"
    }
    own = [each for key, each in objects.items() if key[0] != "CustomResourceDefinition"]
    text = yaml.safe_dump_all(own).replace(HOME, "default")
    await kubectl(plane, "create", "--dry-run=server", "--validate=strict", "-f-", stdin=text)


async def test_what_is_turned_off_is_left_out(render):
    values = {"serviceAccount": {"create": False}, "podDisruptionBudget": {"enabled": False}}
    monitor = {"enabled": True, "labels": {"release": "prometheus"}, "interval": "1m"}
    objects = await render(values | {"metrics": {"secure": False, "serviceMonitor": monitor}})
    assert not {kind for kind, *_ in objects} & {"ServiceAccount", "PodDisruptionBudget", "Secret"}
    assert [name for *_, name in objects if "metrics" in name] == [f"{NAME}-metrics"]
    assert "--metrics-address=health" in pod_of(objects)[2]["command"]
    assert objects["Service", HOME, f"{NAME}-metrics"]["spec"]["ports"][0]["targetPort"] == "health"
    monitor = objects["ServiceMonitor", HOME, NAME]
    assert monitor["spec"]["endpoints"] == [{"port": "metrics", "interval": "1m", "scheme": "http"}]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


async def test_the_schema_refuses_mistakes(render):
    mistakes = {
        "nodeselector": {},
        "replicaCount": -1,
        "image": {"pullPolicy": "always"},
        "podLabels": {"version": 2},
        "tolerations": [{"efect": "NoSchedule"}],
        "resources": {"limits": {"memory": "1GB"}},
        "args": "--log-level=debug",
        "metrics": {"serviceMonitor": {"enable": True}},
    }
    error = await render(mistakes, fails=True)
    assert [name for name in mistakes if name not in error] == []
    assert "put it in quotes" in await render({"image": {"tag": 1.0}}, fails=True)
    assert pod_of(await render({}, "--set=image.tag=2"))[2]["image"] == f"{NAME}:2"


async def test_the_kustomization_offers_the_same(command, render, plane):
    chart = await render(COMMON | {"metrics": MONITORED})
    command("manifests", "big", "--format=kustomize", "-n", HOME, "-o", "deploy")
    for name in "values", "service-account", "kustomization":
        file = Path(f"deploy/{name}.yaml")
        file.write_text(re.sub(r"(?m)^( *)# (?![`A-Z]|affinity)", r"\1", file.read_text()))
    built = await kustomized(plane, "deploy")
    for objects in chart, built:
        _, pod, container = pod_of(objects)
        for merged in pod["volumes"], container["volumeMounts"]:
            merged.sort(key=lambda each: each["name"])
    (crd,) = (each for key, each in chart.items() if key[0] == "CustomResourceDefinition")
    del crd["metadata"]["annotations"]
    assert built == chart
    plain = objects_in(command("manifests", "big", "--monitoring", "-n", HOME)[1])
    added = plain.keys() - objects_in(command("manifests", "big", "-n", HOME)[1]).keys()
    assert {kind for kind, *_ in added} >= {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert {key: plain[key] for key in added} == {key: chart[key] for key in added}


async def test_the_values_of_the_release_keep_working(command, render):
    """They may be given to a new chart, or be the changed values.yaml of a chart written again."""
    old = yaml.safe_load((RELEASE / "generated-helm/values.yaml").read_text())
    expected = await render(old | {"image": "web:7", "replicas": 4})
    assert expected["Deployment", HOME, NAME]["spec"]["replicas"] == 4
    assert pod_of(expected)[2]["image"] == "web:7"

    shutil.rmtree("out")
    shutil.copytree(RELEASE / "generated-helm", "out")
    edit("out/values.yaml", "image: web:1\nreplicas: 1", "image: web:7\nreplicas: 4\nmotd: hi")
    own = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.motd }} } }"
    Path("out/templates/own.yaml").write_text(own)
    code, _, err = command("manifests", "big", "--format=helm", "-o", "out")
    assert (code, "kept your out/values.yaml" in err) == (0, True)
    objects = await render({})
    assert objects.pop(("ConfigMap", None, "hi"))
    assert objects == expected
    assert ("ServiceMonitor", HOME, NAME) in await render({"metrics": MONITORED})


async def test_it_can_be_a_subchart(command, helm):
    command("manifests", "big", "--format=helm", "-o", f"parent/charts/{NAME}")
    Path("parent/Chart.yaml").write_text("{apiVersion: v2, name: parent, version: 0.1.0}")
    flags = "--set=global.a=b", f"--set={NAME}.replicaCount=5"
    objects = objects_in(await helm("template", "parent", "-n", HOME, *flags))
    assert objects["Deployment", HOME, NAME]["spec"]["replicas"] == 5
