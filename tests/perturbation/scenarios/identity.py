from accounts import bootstrap_token, token_secret
from batch_objects import ago
from certificates import KUBELET_CLIENT, request, with_condition
from pyinformer.api.core.v1 import ConfigMap, Secret, ServiceAccount
from pyinformer.api.rbac.v1 import ClusterRole
from tests.perturbation.scenarios.scenario import Scenario, create, delete, edit, step, until_gone

CSR = request(KUBELET_CLIENT).merge({"metadata": {"name": "node"}})
TRACKING = "kube-apiserver-legacy-service-account-token-tracking"
INVALID = {"kubernetes.io/legacy-token-invalid-since": "2020-01-01"}


def account(*secrets):
    listed = [{"name": name} for name in secrets]
    return ServiceAccount.from_dict({"metadata": {"name": "robot"}, "secrets": listed})


def role(name, resource):
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]
    return ClusterRole.from_dict(
        {"metadata": {"name": name, "labels": {"in": "all"}}, "rules": rules}
    )


GATHERING = ClusterRole.from_dict(
    {
        "metadata": {"name": "gathering"},
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"in": "all"}}]},
    }
)


def within(namespace, action):
    return lambda client, _: action(client, namespace)


async def deny_long_ago(client, namespace):
    denied = with_condition(await client.create(CSR), "Denied", ago(7200))
    await client.replace(denied, subresource="approval")


SCENARIOS = [
    Scenario("serviceaccount", [step("delete", delete(ServiceAccount, "default"))]),
    Scenario(
        "serviceaccount-token",
        [
            step(
                "ask", create(account("a", "b")), *(create(token_secret(n, "robot")) for n in "ab")
            ),
            step("delete_a_token", delete(Secret, "a")),
            step("delete_the_account", delete(ServiceAccount, "robot")),
        ],
        flags=lambda plane: [
            f"--service-account-private-key-file={plane.directory / 'service-account.key'}",
            f"--root-ca-file={plane.ca_file}",
        ],
    ),
    Scenario(
        "legacy-service-account-token-cleaner",
        [
            step(
                "age",
                within("kube-system", edit(ConfigMap, TRACKING, data={"since": "2020-01-01"})),
                create(account("unused", "invalid")),
                create(token_secret("unused", "robot")),
                create(token_secret("invalid", "robot", INVALID)),
                until_gone(Secret, "invalid"),
            )
        ],
        flags=lambda plane: ["--legacy-service-account-token-clean-up-period=1s"],
        # A token that changes may just have been used, and the role may not read it to find out.
        skip=("busy", "starve"),
        is_in_go=False,  # It looks once a day.
    ),
    Scenario(
        "root-ca-cert-publisher",
        [
            step("damage", edit(ConfigMap, "kube-root-ca.crt", data={"ca.crt": "damaged"})),
            step("delete", delete(ConfigMap, "kube-root-ca.crt")),
        ],
    ),
    Scenario(
        "clusterrole-aggregation",
        [
            step(
                "gather", create(role("a", "pods")), create(role("b", "nodes")), create(GATHERING)
            ),
            step("withdraw", delete(ClusterRole, "a")),
        ],
    ),
    Scenario(
        "bootstrapsigner",
        [
            step(
                "sign",
                within(
                    "kube-public",
                    create(ConfigMap(metadata={"name": "cluster-info"}, data={"kubeconfig": "k"})),
                ),
                within(
                    "kube-system", create(bootstrap_token("signer", usage_bootstrap_signing="true"))
                ),
            ),
            step("revoke", within("kube-system", delete(Secret, "bootstrap-token-signer"))),
        ],
    ),
    Scenario(
        "tokencleaner",
        [
            step(
                "expire",
                within("kube-system", create(bootstrap_token("keeper"))),
                within(
                    "kube-system",
                    create(bootstrap_token("oldone", expiration="2001-01-01T00:00:00Z")),
                ),
            )
        ],
    ),
    Scenario(
        "certificates",
        [step("request", create(CSR))],
        controllers=("csrapproving", "csrsigning"),
        flags=lambda plane: [
            f"--cluster-signing-cert-file={plane.ca_file}",
            f"--cluster-signing-key-file={plane.ca_file.with_suffix('.key')}",
        ],
    ),
    Scenario("csrcleaner", [deny_long_ago], is_in_go=False),  # It looks once an hour.
]
