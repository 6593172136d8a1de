"""Services and what is behind them, in wire form, and summaries of their endpoints."""

from objects import pod
from pyinformer.api.core.v1 import Endpoints, Node, Service

ZONE = "topology.kubernetes.io/zone"
AUTO = {"service.kubernetes.io/topology-mode": "Auto"}
SERVICE_NAME = "kubernetes.io/service-name"
SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"
TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"


def port(name="http", target=8080, number=80, **more):
    return {"name": name, "port": number, "targetPort": target, "protocol": "TCP", **more}


def service(name="web", metadata=None, **spec):
    """It selects the pods whose names start with its own and a dash."""
    spec = {"selector": {"app": name}, "ports": [port()], **spec}
    return Service.from_dict({"metadata": {"name": name, **(metadata or {})}, "spec": spec})


def offering(name="main", **ports):
    listed = [{"name": k, "containerPort": v, "protocol": "TCP"} for k, v in ports.items()]
    return {"name": name, "image": "web", "ports": listed}


def readiness(ready, since="2020-01-01T00:00:00Z"):
    return {"conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": since}]}


def backend(name, *ips, ready=True, node="net-a", phase="Running", **spec):
    status = {"phase": phase, "podIPs": [{"ip": ip} for ip in ips], **readiness(ready)}
    spec = {"nodeName": node, "containers": [offering()], **spec}
    return pod(name, None, {"app": name.rpartition("-")[0]}, status=status, **spec)


def zoned_node(name, zone, cpu="4", ready=True, labels=None):
    return Node.from_dict(
        {
            "metadata": {"name": name, "labels": {ZONE: zone, **(labels or {})}},
            "spec": {"unschedulable": True},
            "status": {"allocatable": {"cpu": cpu}, **readiness(ready)},
        }
    )


def subset(ready, unready=(), **ports):
    return {
        "addresses": [{"ip": ip} for ip in ready],
        "notReadyAddresses": [{"ip": ip} for ip in unready],
        "ports": [{"name": k, "port": v, "protocol": "TCP"} for k, v in ports.items()],
    }


def manual_endpoints(name, *subsets, **metadata):
    return Endpoints.from_dict({"metadata": {"name": name, **metadata}, "subsets": list(subsets)})


def _ports(ports):
    return ",".join(sorted(f"{each.name}:{each.port}" for each in ports))


def subsets_in_brief(endpoints):
    """{ports: addresses}, with a question mark after those that are not ready."""
    return {
        _ports(each.ports): " ".join(
            sorted([a.ip for a in each.addresses] + [f"{a.ip}?" for a in each.not_ready_addresses])
        )
        for each in endpoints.subsets
    }


def slices_in_brief(slices):
    """Sorted (family, ports, addresses), with a question mark after those that are not ready."""

    def addresses(each):
        marked = (e.addresses[0] + ("" if e.conditions.ready else "?") for e in each.endpoints)
        return " ".join(sorted(marked))

    return sorted((each.address_type, _ports(each.ports), addresses(each)) for each in slices)


def hints_in_brief(slices):
    """Sorted "zone>hints", one for each endpoint."""

    def hints(e):
        names = [hint.name for hint in (*e.hints.for_zones, *e.hints.for_nodes)] if e.hints else []
        return f"{e.zone or ''}>{','.join(names)}"

    return sorted(hints(endpoint) for each in slices for endpoint in each.endpoints)
