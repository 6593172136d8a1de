# The tests in Kubernetes 1.34's Conformance list (test/conformance/testdata/conformance.yaml) that
# depend on the controller manager, by group and name, and the counterpart of each. That is a
# function in a module of this folder, or else a scenario in tests/parity. "(each test)" stands for
# a whole group, whose tests need the manager only to deploy their server.
#
# A counterpart keeps upstream's counts, limits, ports, revisions and order of steps. The nodes are
# simulated, so images are stand-ins, and a check of traffic becomes one of the endpoints. Where
# upstream waits to see that nothing happens, a counterpart waits for a later change to be handled.

AdmissionWebhook:
  (each test): services.a_server_is_deployed_behind_a_service
Aggregator:
  (each test): services.a_server_is_deployed_behind_a_service
CustomResourceConversionWebhook:
  (each test): services.a_server_is_deployed_behind_a_service
CustomResourceFieldSelectors:
  (each test): services.a_server_is_deployed_behind_a_service

Garbage collector:
  should delete RS created by deployment when not orphaning: garbage.a_deployment_s_replica_set_goes_in_the_background
  should delete pods created by rc when not orphaning: garbage.a_controller_s_pods_go_in_the_background
  should keep the rc around until all its pods are deleted if the deleteOptions says so: garbage.a_controller_outlasts_its_pods_in_the_foreground
  should not be blocked by dependency circle: garbage.a_circle_of_owners_blocks_nothing
  should not delete dependents that have both valid owner and owner that's waiting for dependents to be deleted: garbage.pods_with_a_second_owner_stay
  should orphan RS created by deployment when deleteOptions.PropagationPolicy is Orphan: garbage.a_deployment_s_replica_set_is_orphaned
  should orphan pods created by rc if delete options say so: garbage.a_controller_s_pods_are_orphaned
Namespaces:
  should ensure that all pods are removed when a namespace is deleted: garbage.a_namespace_takes_its_pods_along
  should ensure that all services are removed when a namespace is deleted: garbage.a_namespace_takes_its_services_along
OrderedNamespaceDeletion:
  namespace deletion should delete pod first: garbage.a_namespace_s_pods_go_before_the_rest

ResourceQuota:
  should apply changes to a resourcequota status: quotas.a_status_that_was_overwritten_is_put_right
  should be able to update and delete ResourceQuota.: quotas.the_status_follows_each_change_of_the_limits
  should create a ResourceQuota and capture the life of a configMap.: quotas.a_config_map_is_counted
  should create a ResourceQuota and capture the life of a pod.: quotas.a_pod_is_counted
  should create a ResourceQuota and capture the life of a replica set.: quotas.a_replica_set_is_counted
  should create a ResourceQuota and capture the life of a replication controller.: quotas.a_replication_controller_is_counted
  should create a ResourceQuota and capture the life of a secret.: quotas.a_secret_is_counted
  should create a ResourceQuota and capture the life of a service.: quotas.services_are_counted
  should create a ResourceQuota and ensure its status is promptly calculated.: quotas.a_new_quota_gets_its_status
  should manage the lifecycle of a ResourceQuota: quotas.the_status_follows_each_change_of_the_limits
  should verify ResourceQuota with best effort scope.: quotas.the_scopes_of_best_effort
  should verify ResourceQuota with terminating scopes.: quotas.the_scopes_of_terminating

ControllerRevision:
  should manage the lifecycle of a ControllerRevision: daemon_sets.a_revision_s_lifecycle
  should manage the lifecycle of a ControllerRevision (the owned copy): test_controller_revisions.py::test_a_client_can_put_an_owned_copy_in_place_of_a_daemon_set_s_revision
CronJob:
  should not schedule jobs when suspended: jobs.a_suspended_cronjob_runs_none
  should not schedule new jobs when ForbidConcurrent: jobs.a_cronjob_forbids_a_second_job
  should replace jobs when ReplaceConcurrent: jobs.a_cronjob_replaces_its_job
  should schedule multiple jobs concurrently: jobs.a_cronjob_runs_jobs_side_by_side
Daemon set:
  should list and delete a collection of DaemonSets: daemon_sets.it_goes_with_its_collection
  should retry creating failed daemon pods: daemon_sets.a_failed_pod_is_replaced
  should rollback without unnecessary restarts: daemon_sets.a_rollback_leaves_the_old_pods_alone
  should run and stop complex daemon: daemon_sets.pods_follow_the_labels_of_nodes
  should run and stop simple daemon: daemon_sets.a_deleted_pod_comes_back
  should update pod when spec was updated and update strategy is RollingUpdate: daemon_sets.a_rolling_update_takes_one_pod_at_a_time
  should verify changes to a daemon set status: daemon_sets.foreign_conditions_are_kept
Deployment:
  Deployment should have a working scale subresource: deployments.the_scale_subresource_is_followed
  RecreateDeployment should delete old pods and create new ones: deployments.recreate_never_runs_old_and_new_pods_together
  RollingUpdateDeployment should delete old pods and create new ones: test_deployment_replica_sets.py::test_a_replica_set_with_another_template_is_adopted_and_rolled
  deployment should delete old replica sets: deployments.a_history_limit_of_zero_removes_an_adopted_replica_set
  deployment should support proportional scaling: deployments.scaling_in_mid_rollout_is_proportional
  deployment should support rollover: deployments.a_stuck_rollout_is_rolled_over
  should run the lifecycle of a Deployment: deployments.lifecycle
  should validate Deployment Status endpoints: deployments.foreign_conditions_are_kept
DisruptionController:
  should list and delete a collection of PodDisruptionBudgets: budgets.budgets_go_with_their_collection
  should block an eviction until the PDB is updated to allow it: budgets.an_eviction_waits_until_the_budget_allows_it
  should create a PodDisruptionBudget: budgets.each_change_is_observed
  should observe PodDisruptionBudget status updated: budgets.the_status_tells_how_many_may_go
  should update/patch PodDisruptionBudget status: budgets.a_disrupted_pod_is_noted_and_struck_off
Job:
  should adopt matching orphans and release non-matching pods: jobs.a_pod_is_adopted_again_and_released
  should allow to use a pod failure policy to ignore failure matching on DisruptionTarget condition: jobs.evictions_are_ignored_by_the_failure_policy
  should allow to use the pod failure policy on exit code to fail the job early: jobs.an_exit_code_fails_the_job_early
  should apply changes to a job status: jobs.a_foreign_condition_is_kept
  should create pods for an Indexed job with completion indexes and specified hostname: jobs.an_indexed_job_gives_each_pod_its_index_and_hostname
  should delete a job: jobs.a_deleted_job_takes_its_pods_along
  should execute all indexes despite some failing when using backoffLimitPerIndex: jobs.every_index_runs_though_some_fail
  should manage the lifecycle of a job: jobs.a_suspended_job_s_lifecycle
  should mark indexes as failed when the FailIndex action is matched in podFailurePolicy: jobs.an_exit_code_fails_its_index_without_a_retry
  should run a job to completion when tasks sometimes fail and are locally restarted: jobs.pods_that_restart_in_place_complete_the_job
  should terminate job execution when the number of failed indexes exceeds maxFailedIndexes: jobs.too_many_failed_indexes_end_the_job
  with successPolicy should succeeded when all indexes succeeded: jobs.a_success_policy_for_all_indexes
  with successPolicy succeededCount rule should succeeded even when some indexes remain pending: jobs.a_success_policy_for_any_one_index
  with successPolicy succeededIndexes rule should succeeded even when some indexes remain pending: jobs.a_success_policy_for_one_named_index
ReplicaSet:
  Replace and Patch tests: replicas.a_replica_set_is_replaced_and_patched
  Replicaset should have a working scale subresource: replicas.a_replica_set_follows_its_scale
  should adopt matching pods on creation and release no longer matching pods: replicas.a_replica_set_adopts_and_releases
  should list and delete a collection of ReplicaSets: replicas.a_replica_set_goes_with_its_collection
  should serve a basic image on each replica with a public image: replicas.a_replica_set_runs_its_image
  should validate Replicaset Status endpoints: replicas.a_replica_set_keeps_foreign_conditions
ReplicationController:
  should adopt matching pods on creation: replicas.a_controller_adopts
  should get and update a ReplicationController scale: replicas.a_controller_follows_its_scale
  should release no longer matching pods: replicas.a_controller_releases
  should serve a basic image on each replica with a public image: replicas.a_controller_runs_its_image
  should surface a failure condition on a common issue like exceeded quota: replicas.a_controller_reports_a_full_quota
  should test the lifecycle of a ReplicationController: replicas.a_controller_s_lifecycle
StatefulSet:
  Burst scaling should run to completion even with unhealthy pods: stateful_sets.burst_scaling_waits_for_nothing
  Scaling should happen in predictable order and halt if any stateful pod is unhealthy: stateful_sets.scaling_is_ordered_and_waits_for_unready_pods
  Should recreate evicted statefulset: stateful_sets.a_pod_that_its_node_rejects_is_made_again
  should have a working scale subresource: stateful_sets.the_scale_subresource_is_followed
  should list, patch and delete a collection of StatefulSets: stateful_sets.it_is_patched_and_goes_with_its_collection
  should perform canary updates and phased rolling updates of template modifications: stateful_sets.a_partition_gives_a_canary_and_then_phases
  should perform rolling updates and roll backs of template modifications: stateful_sets.an_update_rolls_out_and_back
  should validate Statefulset Status endpoints: stateful_sets.foreign_conditions_do_not_stop_it

ServiceAccounts:
  should guarantee kube-root-ca.crt exist in any namespace: cluster.the_root_ca_is_made_again_and_repaired
  should mount an API token into pods: cluster.a_pod_gets_the_default_account_s_token_and_the_root_ca

Kubectl client:
  Guestbook application should create and stop a working application: services.the_guestbook_starts_and_stops
  Kubectl describe should check if kubectl describe prints relevant information for rc and pods: services.kubectl_exposes_and_describes_a_controller
  Kubectl expose should create services for rc: services.kubectl_exposes_and_describes_a_controller
  Kubectl patch should add annotations for pods in rc: services.kubectl_exposes_and_describes_a_controller
  Update Demo should create and stop a replication controller: services.kubectl_scales_and_stops_a_controller
  Update Demo should scale a replication controller: services.kubectl_scales_and_stops_a_controller

DNS:
  should provide DNS for pods for Hostname: services.a_pod_s_hostname_is_listed_under_its_subdomain
  should provide DNS for pods for Subdomain: services.a_pod_s_hostname_is_listed_under_its_subdomain
  should provide DNS for services: services.headless_and_plain_services_list_a_pod_for_dns
  should resolve DNS of partial qualified names for services: services.headless_and_plain_services_list_a_pod_for_dns
EndpointSlice:
  should create Endpoints and EndpointSlices for Pods matching a Service: services.matching_pods_are_listed_by_number_and_by_name
  should create and delete Endpoints and EndpointSlices for a Service with a selector specified: services.a_selector_that_matches_nothing_gets_empty_endpoints
  should support a Service with multiple endpoint IPs specified in multiple EndpointSlices: services.slices_made_by_hand_are_left_alone
  should support a Service with multiple ports specified in multiple EndpointSlices: services.slices_made_by_hand_are_left_alone
EndpointSliceMirroring:
  should mirror a custom Endpoints resource through create update and delete: services.endpoints_made_by_hand_are_mirrored
Proxy:
  A set of valid responses are returned for both pod and service Proxy: services.one_port_follows_pods_as_they_come_and_go
  A set of valid responses are returned for both pod and service ProxyWithPath: services.one_port_follows_pods_as_they_come_and_go
  should proxy through a service and a pod: services.a_proxied_service_has_four_ports
Service endpoints latency:
  should not be very high: services.two_hundred_services_get_their_endpoints_in_time
Services:
  should be able to change the type from ClusterIP to ExternalName: services.a_service_becomes_an_external_name_for_another
  should be able to change the type from ExternalName to ClusterIP: services.an_external_name_gets_endpoints_when_its_type_changes
  should be able to change the type from ExternalName to NodePort: services.an_external_name_gets_endpoints_when_its_type_changes
  should be able to change the type from NodePort to ExternalName: services.a_service_becomes_an_external_name_for_another
  should be able to create a functioning NodePort service: services.a_node_port_leads_to_its_pods
  should be able to switch session affinity for NodePort service: services.three_pods_stay_listed_as_the_session_affinity_changes
  should be able to switch session affinity for service with type clusterIP: services.three_pods_stay_listed_as_the_session_affinity_changes
  should have session affinity work for NodePort service: services.three_pods_stay_listed_as_the_session_affinity_changes
  should have session affinity work for service with type clusterIP: services.three_pods_stay_listed_as_the_session_affinity_changes
  should serve a basic endpoint from pods: services.one_port_follows_pods_as_they_come_and_go
  should serve endpoints on same port and different protocols: services.one_port_has_two_protocols
  should serve multiport endpoints from pods: services.two_ports_each_follow_their_own_pod
  should test the lifecycle of an Endpoint: services.endpoints_without_a_service_are_left_alone

NoExecuteTaintManager:
  Multiple Pods evicts pods with minTolerationSeconds: cluster.pods_are_evicted_as_their_tolerations_run_out
  Single Pod removing taint cancels eviction: cluster.removing_the_taint_cancels_the_eviction
SchedulerPreemption:
  PreemptionExecutionPath runs ReplicaSets to verify preemption running path: replicas.preempted_pods_are_replaced_once
EmptyDir wrapper volumes:
  should not cause race condition when used for configmaps: replicas.pods_with_fifty_volumes_come_and_go_three_times
PersistentVolumes:
  should apply changes to a pv/pvc status: cluster.a_volume_s_and_a_claim_s_status_can_be_written
  should run through the lifecycle of a PV and a PVC: cluster.a_volume_s_and_a_claim_s_lifecycle
