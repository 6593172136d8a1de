"""What a Job's `podFailurePolicy` makes of a failed pod."""

from typing import NamedTuple

from pyinformer.api.batch.v1 import Job, PodFailurePolicyRule
from pyinformer.api.core.v1 import Pod

_ACTIONS = ("Count", "Ignore", "FailIndex", "FailJob")


class Ruling(NamedTuple):
    action: str = "Count"
    message: str = ""


def ruling_on(pod: Pod, job: Job) -> Ruling:
    """The first rule that matches decides. One with an unknown action is passed over."""
    policy = job.spec.pod_failure_policy
    for position, rule in enumerate(policy.rules if policy else ()):
        if rule.action in _ACTIONS and (finding := _finding(rule, pod)):
            return Ruling(rule.action, f"{finding} matching {rule.action} rule at index {position}")
    return Ruling()


def _finding(rule: PodFailurePolicyRule, pod: Pod) -> str | None:
    if codes := rule.on_exit_codes:
        for container in (*pod.status.container_statuses, *pod.status.init_container_statuses):
            code = container.state.terminated.exit_code if container.state.terminated else 0
            operator = "In" if code in codes.values else "NotIn"
            if (
                code
                and codes.operator == operator
                and codes.container_name in (None, container.name)
            ):
                return f"Container {container.name} for pod {pod.key} failed with exit code {code}"
    patterns = {(pattern.type, pattern.status) for pattern in rule.on_pod_conditions}
    for condition in pod.status.conditions:
        if (condition.type, condition.status) in patterns:
            return f"Pod {pod.key} has condition {condition.type}"
    return None
