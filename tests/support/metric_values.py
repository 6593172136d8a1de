"""Cases that make the controllers' metrics move by known amounts.

They run after `every_write`, on its control plane, and reach the series that it leaves out.
"""

from autoscaling import autoscaler, resource, still_target
from batch_objects import EXTERNAL, ago, finished, indexed, job, on_exit
from claims import device_claim
from job_driver import JobRun
from network_objects import backend, manual_endpoints, service, subset
from node_driver import Fleet
from owning import Objects
from pyinformer.api.core.v1 import Namespace, Node
from sandbox import Sandbox, becomes
from storeroom import Storeroom
from stranded_pods import OUT_OF_SERVICE
from waiting import eventually
from workloads import replica_set

PLACED = {"spec": {"nodeName": "node-1"}}

_cases = []


class Readings:
    def __init__(self, port, before):
        self._port = port
        self._before = before

    async def _reach(self, expected, base):
        async def read():
            found = await self._port.values()
            return {name: found.get(name, 0) - base.get(name, 0) for name in expected}

        await becomes(read, expected)

    async def are(self, expected):
        await self._reach(expected, {})

    async def have_risen_by(self, expected):
        await self._reach(expected, self._before)

    async def are_above_zero(self, *names):
        """This is for what `every_write` did, since the Go binary repeats some writes by chance."""
        await Readings(self._port, {}).have_risen(*names)

    async def have_risen(self, *names):
        async def risen():
            found = await self._port.values()
            return [name for name in names if found.get(name, 0) > self._before.get(name, 0)]

        await becomes(risen, list(names))


async def check(client, plane, behave, port):
    for case in _cases:
        await client.create(Namespace(metadata={"name": (name := case.__name__.replace("_", "-"))}))
        await case(Sandbox(client, name, plane, behave), Readings(port, await port.values()))


@_cases.append
async def counted_jobs(ns, readings):
    async def pending(run, count):
        async def found():
            pods = [pod for pod in await ns.children(run.obj) if pod.status.phase == "Pending"]
            return len(pods) == count and sorted(pods, key=lambda pod: pod.name)

        return await eventually(found)

    policy = {"rules": [on_exit("Ignore", 42), on_exit("FailIndex", 1)]}
    run = await JobRun.of(ns, indexed(2, backoffLimitPerIndex=3, podFailurePolicy=policy))
    first, second = await pending(run, 2)
    await run.end(first, 1)
    await run.reports(active=1, failed=1, failedIndexes="0")
    await run.end(second, 42)
    await run.end(*await pending(run, 1))
    await ns.create(job("external", managedBy=EXTERNAL))
    await readings.have_risen_by(
        {
            "job_controller_job_pods_creation_total{reason=new,status=succeeded}": 2,
            "job_controller_job_pods_creation_total{reason=recreate_failed,status=succeeded}": 1,
            "job_controller_job_finished_indexes_total{backoffLimit=perIndex,status=failed}": 1,
            "job_controller_job_finished_indexes_total{backoffLimit=perIndex,status=succeeded}": 1,
            "job_controller_pod_failures_handled_by_failure_policy_total{action=FailIndex}": 1,
            "job_controller_pod_failures_handled_by_failure_policy_total{action=Ignore}": 1,
            "job_controller_terminated_pods_tracking_finalizer_total{event=add}": 3,
            "job_controller_terminated_pods_tracking_finalizer_total{event=delete}": 3,
            f"job_controller_jobs_by_external_controller_total{{controller_name={EXTERNAL}}}": 1,
            "job_controller_jobs_finished_total"
            "{completion_mode=Indexed,reason=FailedIndexes,result=failed}": 1,
        }
    )
    await ns.create(job("refused", template={"spec": {"priorityClassName": "absent"}}))
    await readings.have_risen("job_controller_job_pods_creation_total{reason=new,status=failed}")

    expired = await ns.create(job("expired", managedBy=EXTERNAL, ttlSecondsAfterFinished=10))
    await ns.patch(expired, status=finished("Complete", ago(80)))
    buckets = "ttl_after_finished_controller_job_deletion_duration_seconds_bucket"
    await readings.have_risen_by({f"{buckets}{{le=51.2}}": 0, f"{buckets}{{le=204.8}}": 1})


@_cases.append
async def counted_replicas(ns, readings):
    owner = await ns.create(replica_set(2, template=PLACED))
    await ns.reports(
        owner, replicas=2, fullyLabeledReplicas=2, readyReplicas=2, availableReplicas=2
    )
    await ns.scale(owner, 1)
    await readings.have_risen_by({"replicaset_controller_sorting_deletion_age_ratio_count": 1})


@_cases.append
async def counted_endpoints(ns, readings):
    def named(prefix, **values):
        return {f"endpoint_slice_{prefix}controller_{name}": n for name, n in values.items()}

    pods = []
    for number in range(3):
        wanted = backend(f"web-{number}", f"10.0.0.{number + 1}", node="counted")
        pods.append(await ns.patch(await ns.create(wanted), status=wanted.status))
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
    web = await ns.create(service(trafficDistribution="PreferClose", **spec))
    close = "endpoint_slice_controller_services_count_by_traffic_distribution"
    close += "{traffic_distribution=PreferClose}"
    sizes = named("", endpoints_desired=3, num_endpoint_slices=1, desired_endpoint_slices=1)
    await readings.have_risen_by(sizes | {close: 1} | named("", endpoints_added_per_sync_sum=3))
    await ns.delete(pods[0], grace_period_seconds=0)
    await readings.have_risen_by(named("", endpoints_desired=2, endpoints_removed_per_sync_sum=1))
    await ns.delete(web)
    await readings.have_risen_by(dict.fromkeys([*sizes, close], 0))

    await ns.create(service("manual", selector=None, clusterIP="None"))
    manual = await ns.create(manual_endpoints("manual", subset(["10.0.0.1", "10.0.0.2"], http=80)))
    await readings.have_risen_by(named("mirroring_", endpoints_desired=2, num_endpoint_slices=1))
    await ns.patch(manual, subsets=[subset([], ["10.0.0.1"], http=80)])
    await readings.have_risen_by(
        named("mirroring_", endpoints_desired=1, endpoints_removed_per_sync_sum=1)
        | named("mirroring_", endpoints_updated_per_sync_sum=1)
        | {"endpoint_slice_mirroring_controller_changes{operation=update}": 1}
    )


@_cases.append
async def counted_nodes(ns, readings):
    fleet, labels = Fleet(ns.client, ns.name), {"topology.kubernetes.io/zone": "counted"}
    for name, ready in ("a", "True"), ("b", "False"):
        await fleet.add(name, labels=labels, ready=ready)
    zone, pool = "{zone=:\0:counted}", "{clusterCIDR=10.244.0.0/16}"
    await readings.are(
        {
            f"node_collector_zone_size{zone}": 2,
            f"node_collector_unhealthy_nodes_in_zone{zone}": 1,
            f"node_collector_zone_health{zone}": 50,
            f"node_ipam_controller_cirdset_max_cidrs{pool}": 256,
        }
    )
    await eventually(lambda: fleet.cidrs("a"))
    await ns.client.delete(Node, "a")
    # On a stale cache, the Go binary takes a second block for a node and frees it again.
    blocks = "node_ipam_controller_cidrset_cidrs"
    await readings.have_risen(f"{blocks}_allocations_total{pool}", f"{blocks}_releases_total{pool}")
    await readings.have_risen_by({f"node_ipam_controller_cidrset_usage_cidrs{pool}": 1 / 256})
    await readings.are_above_zero("taint_eviction_controller_pod_deletions_total")


@_cases.append
async def counted_autoscalers(ns, readings):
    await still_target(ns, None, "web", [], replicas=1)
    await ns.create(autoscaler("web", resource(50)))
    prefix = "horizontal_pod_autoscaler_controller"
    await readings.have_risen(
        f"{prefix}_reconciliations_total{{action=none,error=internal}}",
        f"{prefix}_metric_computation_total{{action=none,error=internal,metric_type=Resource}}",
    )
    await readings.are_above_zero(f"{prefix}_reconciliations_total{{action=scale_down,error=none}}")


@_cases.append
async def counted_volumes(ns, readings):
    room, of_class = Storeroom(ns), f"storage_class={ns.name}"
    of_claim = f"{{namespace={ns.name},{of_class},volume_attributes_class=}}"
    claim = await room.claim("v", storageClassName=None)
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    await room.storage_class(default)
    await room.volume("spare", "1Mi", csi=None, nfs={"server": "nfs", "path": "/"})
    await readings.have_risen_by(
        {
            f"pv_collector_unbound_pvc_count{of_claim}": 1,
            f"pv_collector_unbound_pv_count{{{of_class}}}": 1,
            "pv_collector_total_pv_count{plugin_name=kubernetes.io/nfs,volume_mode=Filesystem}": 1,
        }
    )
    await readings.have_risen("retroactive_storageclass_total")

    here = Objects(ns.client, ns.name)
    await here.until(claim, lambda found: len(found.metadata.annotations) > 1)
    provisioned = {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/csi"}}
    spec = {"claimRef": room.reference(claim), "persistentVolumeReclaimPolicy": "Delete"}
    volume = await room.volume("v", metadata=provisioned, **spec)
    operations = (
        "volume_operation_total_seconds_count{operation_name=%s,plugin_name=example.com/csi}"
    )
    await readings.are(
        {
            f"pv_collector_unbound_pvc_count{of_claim}": 0,
            f"pv_collector_bound_pvc_count{of_claim}": 1,
            f"pv_collector_bound_pv_count{{{of_class}}}": 1,
            operations % "provision": 1,
        }
    )

    node, plugin = await room.node("n"), "kubernetes.io/csi:d"
    user = await room.pod("user", node, "v")
    await room.play_attacher("v", "n")
    timed = "storage_operation_duration_seconds_count"
    timed += f"{{migrated=false,operation_name=volume_%s,status=success,volume_plugin={plugin}}}"
    total = f"attachdetach_controller_total_volumes{{plugin_name={plugin},state=%s_state_of_world}}"
    in_use = f"storage_count_attachable_volumes_in_use{{node={node.name},volume_plugin={plugin}}}"
    gauges = [total % "desired", total % "actual", in_use]
    await readings.have_risen_by(dict.fromkeys([*gauges, timed % "attach"], 1))
    await ns.patch(node, status={"volumesInUse": [room.in_status("v")]})
    await ns.patch(node, spec={"taints": [OUT_OF_SERVICE | {"effect": "NoSchedule"}]})
    await eventually(lambda: room.listed(node))
    await ns.delete(user, grace_period_seconds=0)
    forced = "attach_detach_controller_attachdetach_controller_forced_detaches"
    detached = {timed % "detach": 1, f"{forced}{{reason=out-of-service}}": 1}
    await readings.have_risen_by(dict.fromkeys(gauges, 0) | detached)

    await ns.delete(claim)
    await here.until(volume, lambda found: found.status.phase == "Released")
    await ns.delete(volume)
    await readings.are({operations % "delete": 1})


@_cases.append
async def counted_claims(ns, readings):
    await ns.create(device_claim("gpu"))
    claims = "resourceclaim_controller_resource_claims{admin_access=false,allocated=false}"
    await readings.have_risen_by({claims: 1})
    await readings.are_above_zero(
        "resourceclaim_controller_creates_total{admin_access=false,status=success}",
        "ephemeral_volume_controller_create_total",
    )
