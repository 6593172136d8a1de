"""Delegated authentication and authorization. A caller is refused if the review fails."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from cachetools import TLRUCache

from pyinformer.api import DecodeError
from pyinformer.api.authentication.v1 import TokenReview, TokenReviewSpec, UserInfo
from pyinformer.api.authorization.v1 import (
    NonResourceAttributes,
    SubjectAccessReview,
    SubjectAccessReviewSpec,
)
from pyinformer.client import Client, KubernetesError
from pyinformer.runtime.https.client_certificates import ClientCertificates, UntrustedCertificate
from pyinformer.runtime.https.settings import HttpsSettings

log = logging.getLogger("pyinformer.https")

V = TypeVar("V")

_CACHE_SIZE = 1024
_ANONYMOUS = UserInfo(username="system:anonymous", groups=["system:unauthenticated"])


class _ReviewCache(Generic[V]):
    """Keeps the results of reviews for a while, so that each scrape does not cost two requests."""

    def __init__(self, lifetime: Callable[[V], float]) -> None:
        clock = asyncio.get_running_loop().time
        # Each result is wrapped in a tuple, since None is a result too.
        self._results: TLRUCache[Hashable, tuple[V]] = TLRUCache(
            _CACHE_SIZE, lambda _, result, now: now + lifetime(*result), clock
        )

    async def get(self, key: Hashable, review: Callable[[], Awaitable[V]]) -> V:
        if (result := self._results.get(key)) is None:
            result = self._results[key] = (await review(),)
        return result[0]


class DelegatedAuth:
    def __init__(
        self,
        settings: HttpsSettings,
        certificates: ClientCertificates,
        authenticator: Client | None,
        authorizer: Client | None,
    ) -> None:
        self._certificates = certificates
        self._open_paths = settings.authorization_always_allow_paths
        self._authenticator = authenticator
        self._authorizer = authorizer
        self._users = _ReviewCache[UserInfo | None](
            lambda _: settings.authentication_token_webhook_cache_ttl
        )
        yes = settings.authorization_webhook_cache_authorized_ttl
        no = settings.authorization_webhook_cache_unauthorized_ttl
        self._verdicts = _ReviewCache[bool](lambda allowed: yes if allowed else no)

    def _is_open(self, path: str) -> bool:
        return any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each
            for each in (f"/{each.removeprefix('/')}" for each in self._open_paths)
        )

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_open(path := request.path):
            try:
                user = await self._identify(request)
                allowed = await self._verdicts.get((user, path), lambda: self._may_get(user, path))
            except (KubernetesError, DecodeError) as error:
                log.error("cannot check a caller of %s: %s", path, error)
                raise web.HTTPServiceUnavailable(text="the caller cannot be checked now") from None
            if not allowed:
                raise web.HTTPForbidden(text=f"{user.username!r} may not get {path!r}")
        return await handler(request)

    async def _identify(self, request: web.Request) -> UserInfo:
        try:
            if user := self._certificates.user_of(request):
                return user
            is_anonymous = True
        except UntrustedCertificate:
            is_anonymous = False
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            if is_anonymous:
                return _ANONYMOUS
        elif token.isascii():
            digest = hashlib.sha256(token.encode()).digest()
            if user := await self._users.get(digest, lambda: self._review(token)):
                return user
        raise web.HTTPUnauthorized

    async def _review(self, token: str) -> UserInfo | None:
        if self._authenticator is None:
            return None
        review = await self._authenticator.create(TokenReview(spec=TokenReviewSpec(token=token)))
        return review.status.user if review.status.authenticated else None

    async def _may_get(self, user: UserInfo, path: str) -> bool:
        # As on the API server, this group needs no review, so it keeps access during an outage.
        if "system:masters" in user.groups:
            return True
        if self._authorizer is None:
            return False
        spec = SubjectAccessReviewSpec(
            user=user.username,
            uid=user.uid,
            groups=user.groups,
            extra=user.extra,
            non_resource_attributes=NonResourceAttributes(path=path, verb="get"),
        )
        return (await self._authorizer.create(SubjectAccessReview(spec=spec))).status.allowed
