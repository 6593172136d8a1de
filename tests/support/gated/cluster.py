"""A 1.34 control plane with the gates and APIs on that later releases turn on by default."""

import uuid
from contextlib import asynccontextmanager

from manager_under_test import Managers, audit_arguments
from pyinformer import Client
from pyinformer.api.core.v1 import Namespace
from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.testing import ControlPlane, PodBehaviour, SimulatedNodes
from sandbox import Sandbox
from workloads import NEVER_READY

GATES = [
    *("ClusterTrustBundle", "ComponentFlagz", "ComponentStatusz", "DRADeviceTaints"),
    *("DRAExtendedResource", "DeploymentReplicaSetTerminatingReplicas"),
    *("HPAConfigurableTolerance", "HPAScaleToZero", "InformerResourceVersion"),
    *("MaxUnavailableStatefulSet", "PodCertificateRequest", "StorageVersionMigrator"),
]
_APIS = [
    *("certificates.k8s.io/v1alpha1", "certificates.k8s.io/v1beta1"),
    *("resource.k8s.io/v1alpha3", "storagemigration.k8s.io/v1alpha1"),
]
ON_A_NODE = {"spec": {"nodeName": "node-1"}}
"""For a pod template, since there is no scheduler."""


def gate_flag(names, value=True):
    return f"--feature-gates={','.join(f'{name}={str(value).lower()}' for name in names)}"


SERVER_FLAGS = gate_flag(GATES), f"--runtime-config={','.join(f'{api}=true' for api in _APIS)}"


def gated_plane(directory):
    arguments = [
        *audit_arguments(directory, "Request"),
        *SERVER_FLAGS,
        "--disable-admission-plugins=ServiceAccount",
    ]
    return ControlPlane(scheduler=False, api_server_args=arguments)


class GatedCluster:
    def __init__(self, plane, directory, client, behave):
        self.plane = plane
        self.client = client
        self.managers = Managers(plane, directory, f"manager-{uuid.uuid4().hex[:6]}")
        self._behave = behave

    async def sandbox(self):
        name = f"test-{uuid.uuid4().hex[:10]}"
        await self.client.create(Namespace(metadata=ObjectMeta(name=name)))
        return Sandbox(self.client, name, self.plane, self._behave)


@asynccontextmanager
async def gated_cluster(plane, directory):
    async with (
        Client.connect(kubeconfig=plane.kubeconfig, qps=None) as client,
        SimulatedNodes(client, 1) as nodes,
    ):
        nodes.behave(PodBehaviour(ready_after=None), image=NEVER_READY)
        yield GatedCluster(plane, directory, client, nodes.behave)
