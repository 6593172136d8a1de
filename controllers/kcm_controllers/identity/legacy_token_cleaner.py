"""Invalidates, and later deletes, auto-generated token Secrets that have long been unused."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from kcm_controllers.common.large_inputs import decide, size_of
from kcm_controllers.common.writes import delete, unless_gone
from kcm_controllers.identity.token_secrets import account_key, belongs_to, is_token, listed_secrets
from pyinformer._async.backoff import backoff
from pyinformer.api import DecodeError
from pyinformer.api.core.v1 import ConfigMap, Pod, Secret, ServiceAccount
from pyinformer.client import Conflict, KubernetesError
from pyinformer.runtime import BackgroundTask, Pacer, TaskContext

LAST_USED = "kubernetes.io/legacy-token-last-used"
INVALID_SINCE = "kubernetes.io/legacy-token-invalid-since"
_TRACKING = "kube-apiserver-legacy-service-account-token-tracking"
_DAY = timedelta(days=1)
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 600.0
_REFERENCES = {"secret", "secretRef", "secretKeyRef", "nodePublishSecretRef", "imagePullSecrets"}


def _date(text: str | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text) if text and re.fullmatch(r"\d{4}-\d\d-\d\d", text) else None
    return None


def cleanup_action(
    secret: Secret, account: ServiceAccount | None, cutoff: datetime
) -> Literal["invalidate", "delete"] | None:
    """Decides what to do with a token, if no pod mounts it. Any use since `cutoff` keeps it."""
    created, labels = secret.metadata.creation_timestamp, secret.metadata.labels
    if secret.metadata.deletion_timestamp or created is None or created >= cutoff:
        return None
    # An account lists only the tokens that Kubernetes generated automatically.
    if account is None or not belongs_to(secret, account):
        return None
    if secret.name not in listed_secrets(account):
        return None
    if LAST_USED in labels and (_date(labels[LAST_USED]) or date.max) >= cutoff.date():
        return None
    if (invalid_since := _date(labels.get(INVALID_SINCE))) is None:
        return "invalidate"
    return "delete" if invalid_since < cutoff.date() else None


def secret_names(value: object, parent_key: str = "") -> Iterator[str]:
    """Yields the name of every Secret that a pod's spec, given as JSON values, refers to."""
    if isinstance(value, list):
        for item in value:
            yield from secret_names(item, parent_key)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name == "secretName" or (name == "name" and parent_key in _REFERENCES):
                yield str(inner)
            else:
                yield from secret_names(inner, name)


class LegacyTokenCleaner(BackgroundTask):
    def __init__(self, period: float) -> None:
        name = "legacy-service-account-token-cleaner"
        super().__init__(name=name, reads=[Secret, ServiceAccount, Pod])
        self._period = timedelta(seconds=period)

    async def run(self, ctx: TaskContext) -> None:
        failures = 0
        while True:
            is_complete = False
            try:
                async with ctx.attempt():
                    is_complete = await self._sweep(ctx)
            except (KubernetesError, DecodeError) as error:
                ctx.log.error("cannot clean up legacy tokens: %s", error)
            failures = 0 if is_complete else failures + 1
            retry = backoff(failures, _FIRST_RETRY, _LONGEST_RETRY)
            await asyncio.sleep(retry if failures else _DAY.total_seconds())

    async def _sweep(self, ctx: TaskContext) -> bool:
        """Cleans up every token that is due, and returns whether all of the writes were made."""
        now = ctx.now().astimezone(UTC)
        cutoff = now - self._period
        tracking = await ctx.client.get(ConfigMap, _TRACKING, namespace="kube-system")
        # Every token looks unused until tracking has run for a whole period. Tracking began at an
        # unknown hour of `since`, hence the extra day.
        since = _date(tracking.data.get("since"))
        if since is None or datetime.combine(since, time(), UTC) > cutoff - _DAY:
            return True
        is_complete = True
        mounted: dict[str, set[str]] = {}
        async for secret in Pacer().each(ctx.caches[Secret].list()):
            try:
                if not is_token(secret):
                    continue
                account = ctx.caches[ServiceAccount].get(account_key(secret))
                if (action := cleanup_action(secret, account, cutoff)) is None:
                    continue
                if secret.namespace not in mounted:
                    mounted[secret.namespace] = await _mounted_in(secret.namespace, ctx)
                if secret.name not in mounted[secret.namespace]:
                    await _clean_up(action, secret, now.date(), ctx)
            except (KubernetesError, DecodeError) as error:
                # A conflict usually means that the token has just been used.
                log = ctx.log.info if isinstance(error, Conflict) else ctx.log.error
                log("cannot clean up the token %s: %s", secret.key, error)
                is_complete = False
        return is_complete


async def _mounted_in(namespace: str, ctx: TaskContext) -> set[str]:
    def names(pod: Pod) -> set[str]:
        return set(secret_names(pod.spec.to_dict()))

    found: set[str] = set()
    async for pod in Pacer().each(ctx.caches[Pod].list(namespace=namespace)):
        found |= await decide(size_of([pod]), names, pod)
    return found


async def _clean_up(action: str, secret: Secret, today: date, ctx: TaskContext) -> None:
    name, namespace, version = secret.name, secret.namespace, secret.resource_version
    if action == "delete":
        await delete(ctx.client, secret, version)
    else:
        patch = {"metadata": {"resourceVersion": version, "labels": {INVALID_SINCE: str(today)}}}
        with unless_gone(secret):
            await ctx.client.patch(Secret, name, patch, namespace=namespace)
    ctx.log.info("%sd the unused token %s", action, secret.key)
