"""The objects that make up a database's server. Each function only builds an object."""

import secrets

from database.kinds import GROUP, Database
from database.uptime import UptimeCheck, UptimeCheckSpec
from pyinformer.api.apps.v1 import (
    StatefulSet,
    StatefulSetPersistentVolumeClaimRetentionPolicy,
    StatefulSetSpec,
)
from pyinformer.api.core.v1 import (
    Capabilities,
    ConfigMapVolumeSource,
    Container,
    ContainerPort,
    EnvVar,
    EnvVarSource,
    ExecAction,
    PersistentVolumeClaim,
    PersistentVolumeClaimSpec,
    PodSecurityContext,
    PodSpec,
    PodTemplateSpec,
    Probe,
    SeccompProfile,
    Secret,
    SecretKeySelector,
    SecretVolumeSource,
    SecurityContext,
    Service,
    ServicePort,
    ServiceSpec,
    Volume,
    VolumeMount,
    VolumeResourceRequirements,
)
from pyinformer.api.meta.v1 import LabelSelector, ObjectMeta
from pyinformer.api.policy.v1 import PodDisruptionBudget, PodDisruptionBudgetSpec

PORT = 5432
SERVER_LABEL = f"{GROUP}/server"
CONFIG_HASH = f"{GROUP}/config-hash"

# The user postgres has the ID 999 in the Debian variants of the image.
POD_SECURITY = PodSecurityContext(
    run_as_non_root=True,
    run_as_user=999,
    run_as_group=999,
    fs_group=999,
    fs_group_change_policy="OnRootMismatch",
    seccomp_profile=SeccompProfile(type="RuntimeDefault"),
)
CONTAINER_SECURITY = SecurityContext(
    allow_privilege_escalation=False, capabilities=Capabilities(drop=["ALL"])
)


def host(db: Database) -> str:
    return f"{db.name}.{db.namespace}.svc"


def password_secret(db: Database) -> Secret:
    password = secrets.token_urlsafe(24).encode()
    return Secret(
        metadata=ObjectMeta(name=f"{db.name}-superuser"),
        type="kubernetes.io/basic-auth",
        data={"username": b"postgres", "password": password},
    )


def password_variable(db: Database, name: str) -> EnvVar:
    key = SecretKeySelector(name=f"{db.name}-superuser", key="password")
    return EnvVar(name=name, value_from=EnvVarSource(secret_key_ref=key))


def claim_spec(db: Database) -> PersistentVolumeClaimSpec:
    return PersistentVolumeClaimSpec(
        access_modes=["ReadWriteOnce"],
        storage_class_name=db.spec.storage.class_name,
        resources=VolumeResourceRequirements(requests={"storage": db.spec.storage.size}),
    )


def server_pod(db: Database) -> PodSpec:
    # Settings on the command line outrank the user's file, which thus cannot move the port.
    settings = {"listen_addresses": "*", "port": str(PORT)}
    volumes, mounts = [], [VolumeMount(name="data", mount_path="/data")]
    if db.spec.config_map:
        config = ConfigMapVolumeSource(name=db.spec.config_map)
        volumes.append(Volume(name="config", config_map=config))
        mounts.append(VolumeMount(name="config", mount_path="/config"))
        settings["config_file"] = "/config/postgresql.conf"
    if db.spec.tls_secret:
        # PostgreSQL accepts a key that root owns only if its mode is 0640 or stricter.
        tls = SecretVolumeSource(secret_name=db.spec.tls_secret, default_mode=0o640)
        volumes.append(Volume(name="tls", secret=tls))
        mounts.append(VolumeMount(name="tls", mount_path="/tls"))
        settings |= {"ssl": "on", "ssl_cert_file": "/tls/tls.crt", "ssl_key_file": "/tls/tls.key"}
    # The check uses TCP, because the image's temporary server for initdb has only a Unix socket.
    is_ready = ExecAction(command=["pg_isready", "--host=127.0.0.1", "--username=postgres"])
    container = Container(
        name="postgres",
        image=db.spec.image,
        args=["postgres", *(f"--{name}={value}" for name, value in settings.items())],
        # initdb needs a directory that it owns and that is empty, which a volume's root is not.
        env=[
            EnvVar(name="PGDATA", value="/data/pgdata"),
            password_variable(db, "POSTGRES_PASSWORD"),
        ],
        ports=[ContainerPort(name="postgres", container_port=PORT)],
        readiness_probe=Probe(exec=is_ready, period_seconds=5, timeout_seconds=5),
        volume_mounts=mounts,
        security_context=CONTAINER_SECURITY,
    )
    return PodSpec(
        containers=[container],
        volumes=volumes,
        security_context=POD_SECURITY,
        automount_service_account_token=False,
        enable_service_links=False,
    )


def stateful_set(db: Database, config_hash: str) -> StatefulSet:
    labels = {SERVER_LABEL: db.name}
    metadata = ObjectMeta(labels=labels, annotations={CONFIG_HASH: config_hash})
    spec = StatefulSetSpec(
        replicas=1,
        service_name=f"{db.name}-pods",
        # With OrderedReady, a pod that a bad setting keeps from starting would never be replaced.
        pod_management_policy="Parallel",
        selector=LabelSelector(match_labels=labels),
        template=PodTemplateSpec(metadata=metadata, spec=server_pod(db)),
        volume_claim_templates=[
            PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim_spec(db))
        ],
        persistent_volume_claim_retention_policy=StatefulSetPersistentVolumeClaimRetentionPolicy(
            when_deleted="Delete"
        ),
    )
    return StatefulSet(metadata=ObjectMeta(name=db.name), spec=spec)


def services(db: Database) -> list[Service]:
    """Returns the Service for clients, and the headless one that gives the pod its DNS name."""
    ports = [ServicePort(name="postgres", port=PORT)]
    spec = ServiceSpec(selector={SERVER_LABEL: db.name}, ports=ports)
    return [
        Service(metadata=ObjectMeta(name=db.name), spec=spec),
        Service(metadata=ObjectMeta(name=f"{db.name}-pods"), spec=spec.replace(cluster_ip="None")),
    ]


def disruption_budget(db: Database) -> PodDisruptionBudget:
    spec = PodDisruptionBudgetSpec(
        selector=LabelSelector(match_labels={SERVER_LABEL: db.name}),
        max_unavailable=1 if db.spec.evictable else 0,
        unhealthy_pod_eviction_policy="AlwaysAllow",
    )
    return PodDisruptionBudget(metadata=ObjectMeta(name=db.name), spec=spec)


def uptime_check(db: Database) -> UptimeCheck:
    spec = UptimeCheckSpec(
        host=host(db), port=PORT, protocol="PostgreSQL", require_tls=bool(db.spec.tls_secret)
    )
    return UptimeCheck(metadata=ObjectMeta(name=db.name), spec=spec)
