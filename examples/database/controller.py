"""The manager: what it watches, the reconcile, and the final backup."""

from database import backups, health, server
from database.kinds import GROUP, AlphaDatabase, Database, downgrade, upgrade
from database.uptime import UptimeCheck
from database.validation import validate
from pyinformer import Context, Finalizer, Manager, Owned, PermanentError, Referenced
from pyinformer.api import content_hash, find_condition, is_ready, ready_condition, set_condition
from pyinformer.api.apps.v1 import StatefulSet
from pyinformer.api.batch.v1 import CronJob, Job
from pyinformer.api.core.v1 import ConfigMap, PersistentVolumeClaim, Pod, Secret, Service
from pyinformer.api.meta.v1 import Condition
from pyinformer.api.policy.v1 import PodDisruptionBudget
from pyinformer.runtime import CacheFilter, Permission

manager = Manager(
    "database-operator", crds=[Database], caches=[CacheFilter(Pod, selector=server.SERVER_LABEL)]
)
manager.conversion(AlphaDatabase, Database)(upgrade)
manager.conversion(Database, AlphaDatabase)(downgrade)
manager.validating(Database)(validate)
manager.daemon(Database, reads=[Pod])(health.monitor)


async def take_final_backup(db: Database, ctx: Context) -> None:
    if not db.spec.backup.enabled:
        return
    running = ctx.caches[StatefulSet].get(db.key)
    if running is None or running.metadata.deletion_timestamp:
        # Deleting the namespace, or deleting in the foreground, removes the server first.
        ctx.event(db, "NoFinalBackup", "the server is already gone", warning=True)
        return
    await ctx.create_if_absent(backups.claim(db))
    job = await ctx.create_if_absent(backups.final_job(db), owner=db)
    if find_condition(job.status.conditions, "Failed"):
        raise PermanentError(f"the Job {job.name} failed; delete it to retry, or disable backups")
    if not is_ready(job):
        ctx.requeue_after(60)  # This keeps the finalizer on. The Job's end triggers a run sooner.


@manager.controller(
    Database,
    owns=[
        StatefulSet,
        Service,
        Secret,
        PodDisruptionBudget,
        CronJob,
        Job,
        Owned(UptimeCheck, optional=True),
    ],
    watches=[
        Referenced(ConfigMap, lambda db: db.spec.config_map),
        Referenced(Secret, lambda db: db.spec.tls_secret),
    ],
    finalizer=Finalizer(f"{GROUP}/final-backup", take_final_backup),
    reads=[PersistentVolumeClaim],
    permissions=[Permission(PersistentVolumeClaim, ["create"])],
)
async def reconcile(db: Database, ctx: Context) -> None:
    config = ctx.caches[ConfigMap].get(f"{db.namespace}/{db.spec.config_map or ''}")
    tls = ctx.caches[Secret].get(f"{db.namespace}/{db.spec.tls_secret or ''}")
    # A running server is left alone, rather than replaced by a pod that cannot start.
    if db.spec.config_map and not (config and "postgresql.conf" in config.data):
        await refuse(db, ctx, f"no ConfigMap {db.spec.config_map} holds a postgresql.conf")
    if db.spec.tls_secret and not (tls and {"tls.crt", "tls.key"} <= tls.data.keys()):
        await refuse(db, ctx, f"no Secret {db.spec.tls_secret} holds a tls.crt and a tls.key")

    password = await ctx.create_if_absent(server.password_secret(db), owner=db)
    if db.spec.backup.enabled:
        await ctx.create_if_absent(backups.claim(db))  # It has no owner, so the dumps outlive db.
    applied = await ctx.apply(server.stateful_set(db, content_hash(config, tls)), owner=db)
    children = [
        *server.services(db),
        server.disruption_budget(db),
        server.uptime_check(db),
        backups.cron_job(db) if db.spec.backup.enabled else None,
    ]
    await ctx.apply_all(children, owner=db)

    conditions = set_condition(db.status.conditions, ready_condition([applied]), ctx.now())
    status = db.status.replace(
        host=server.host(db), password_secret=password.name, conditions=conditions
    )
    await ctx.set_status(db, status)


async def refuse(db: Database, ctx: Context, message: str) -> None:
    """Reports missing configuration, and ends the reconcile until something changes."""
    ready = Condition(type="Ready", status="False", reason="ConfigMissing", message=message)
    conditions = set_condition(db.status.conditions, ready, ctx.now())
    await ctx.set_status(db, db.status.replace(conditions=conditions))
    raise PermanentError(message)
