"""The objects that back a database up. Each function only builds an object."""

from database.kinds import Database
from database.server import CONTAINER_SECURITY, POD_SECURITY, claim_spec, host, password_variable
from pyinformer.api.batch.v1 import CronJob, CronJobSpec, Job, JobSpec, JobTemplateSpec
from pyinformer.api.core.v1 import (
    Container,
    EnvVar,
    PersistentVolumeClaim,
    PersistentVolumeClaimVolumeSource,
    PodSpec,
    PodTemplateSpec,
    Volume,
    VolumeMount,
)
from pyinformer.api.meta.v1 import ObjectMeta

# A dump gets its final name only when it is complete, and old dumps are deleted only after that.
SCRIPT = """
set -eu
umask 077
dump="$(date -u +%Y%m%dT%H%M%SZ)-$HOSTNAME.sql"
trap 'rm -f "$dump.partial"' EXIT
pg_dumpall --no-password --file="$dump.partial"
mv "$dump.partial" "$dump"
find . -maxdepth 1 -name '*.sql*' -mmin "+$KEEP_MINUTES" -delete
"""


def claim(db: Database) -> PersistentVolumeClaim:
    metadata = ObjectMeta(name=f"{db.name}-backups", namespace=db.namespace)
    return PersistentVolumeClaim(metadata=metadata, spec=claim_spec(db))


def job_spec(db: Database) -> JobSpec:
    container = Container(
        name="dump",
        image=db.spec.image,
        command=["bash", "-c", SCRIPT],
        working_dir="/backups",
        env=[
            EnvVar(name="PGHOST", value=host(db)),
            EnvVar(name="PGUSER", value="postgres"),
            password_variable(db, "PGPASSWORD"),
            EnvVar(name="KEEP_MINUTES", value=str(db.spec.backup.keep_days * 24 * 60)),
        ],
        volume_mounts=[VolumeMount(name="backups", mount_path="/backups")],
        security_context=CONTAINER_SECURITY,
    )
    source = PersistentVolumeClaimVolumeSource(claim_name=claim(db).name)
    pod = PodSpec(
        containers=[container],
        volumes=[Volume(name="backups", persistent_volume_claim=source)],
        restart_policy="Never",
        security_context=POD_SECURITY,
        automount_service_account_token=False,
    )
    return JobSpec(template=PodTemplateSpec(spec=pod), backoff_limit=2)


def cron_job(db: Database) -> CronJob:
    spec = CronJobSpec(
        schedule=db.spec.backup.schedule,
        concurrency_policy="Forbid",
        job_template=JobTemplateSpec(spec=job_spec(db)),
    )
    return CronJob(metadata=ObjectMeta(name=f"{db.name}-backup"), spec=spec)


def final_job(db: Database) -> Job:
    """The name holds part of the UID, so an earlier Database's Job never counts as this one's."""
    return Job(metadata=ObjectMeta(name=f"{db.name}-final-{db.uid[:8]}"), spec=job_spec(db))
