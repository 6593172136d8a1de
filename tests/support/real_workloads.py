"""Workloads whose containers really run, for tests/e2e, and a client that keeps calling one."""

import http.client
import threading
import uuid
from collections import Counter
from contextlib import closing

from pyinformer.api.apps.v1 import Deployment
from pyinformer.api.core.v1 import PersistentVolume, Pod, Service
from pyinformer.api.storage.v1 import StorageClass
from tools.e2e.images import BUSYBOX
from workloads import rolling, workload

WAIT = 180
"""Seconds for anything to happen, on a machine that is busy with other work too."""
HOSTNAME = "kubernetes.io/hostname"
UNTIL_SIGTERM = "trap exit TERM; sleep 9999999 & wait"
_SERVE = f'echo -n "$VERSION" >/tmp/index.html; httpd -p 8080 -h /tmp; {UNTIL_SIGTERM}'


def container(script, name="app", **fields):
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], **fields}


def web(namespace, replicas, version="1", **pod):
    """A Deployment of HTTP servers that answer with `version`. `pod` adds to its pods' spec."""
    server = container(
        _SERVE,
        env=[{"name": "VERSION", "value": version}],
        readinessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30},
        # A deleted pod serves on until kube-proxy has heard that it is terminating.
        lifecycle={"preStop": {"sleep": {"seconds": 8}}},
    )
    template = {"spec": {"containers": [server], **pod}}
    made = workload(Deployment, replicas, strategy=rolling(1, 0), template=template)
    return made.merge({"metadata": {"namespace": namespace}})


def preferring(node):
    """The `affinity` of pods that go to `node` while it takes pods."""
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node.name]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


async def expose(client, namespace):
    """Gives `web` a Service, and returns its address."""
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    service = Service.from_dict({"metadata": {"name": "web", "namespace": namespace}, "spec": spec})
    return (await client.create(service)).spec.cluster_ip


def await_rollout(cluster, namespace, name="deployment/web"):
    cluster.kubectl(f"--namespace={namespace}", "rollout", "status", name, f"--timeout={WAIT}s")


async def nodes_of_pods(client, namespace):
    """Where the pods are, leaving out those that are terminating."""
    pods = await client.list(Pod, namespace=namespace)
    return [pod.spec.node_name for pod in pods if not pod.metadata.deletion_timestamp]


async def local_volumes(client, nodes):
    """Makes a storage class with one empty volume for each of `nodes`, and returns its name."""
    name = f"local-{uuid.uuid4().hex[:10]}"
    binding = {"provisioner": "kubernetes.io/no-provisioner"}
    binding["volumeBindingMode"] = "WaitForFirstConsumer"
    await client.create(StorageClass.from_dict({"metadata": {"name": name}, **binding}))
    for index, node in enumerate(nodes):
        path = f"/var/lib/volumes/{name}-{index}"
        node.path(path).mkdir()
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node.name]}]}
        spec = {
            "storageClassName": name,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        metadata = {"name": f"{name}-{index}"}
        await client.create(PersistentVolume.from_dict({"metadata": metadata, "spec": spec}))
    return name


class Traffic:
    """Calls a Service from a thread, over a new connection each time and with no retries.

    Entering waits for the first response. Leaving fails if any later request was lost.
    """

    def __init__(self, address):
        self.responses = Counter()
        self._address = address
        self._lost = []
        self._reached, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._call_until_stopped)

    def __enter__(self):
        self._thread.start()
        if not self._reached.wait(WAIT):
            self.__exit__(AssertionError)
            raise AssertionError(f"{self._address} never answered: {self._lost[-1:]}")
        return self

    def __exit__(self, error, *_):
        self._stop.set()
        self._thread.join()
        assert error or not self._lost, f"of {self.responses.total()}, lost: {self._lost}"

    def _call_until_stopped(self):
        while not self._stop.wait(0.05):
            timeout = 30 if self._reached.is_set() else 1
            try:
                with closing(http.client.HTTPConnection(self._address, timeout=timeout)) as http1:
                    http1.request("GET", "/")
                    response = http1.getresponse()
                    if response.status != 200:
                        raise http.client.HTTPException(response.status)
                    self.responses[response.read().decode()] += 1
            except (OSError, http.client.HTTPException) as error:
                self._lost.append(repr(error))
            else:
                if not self._reached.is_set():
                    self._lost.clear()
                    self._reached.set()
