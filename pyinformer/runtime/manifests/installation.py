"""The names that the manifests agree on."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyinformer.api.meta.v1 import ObjectMeta
from pyinformer.runtime.manager.sharding.settings import Sharding


def default_namespace(name: str) -> str:
    return f"{name}-system"


@dataclass(frozen=True)
class Installation:
    name: str
    namespace: str
    sharding: Sharding | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        return {"app.kubernetes.io/name": self.name}

    @property
    def webhook_name(self) -> str:
        """The name of the webhook Service, and of the Secret with its certificate."""
        return f"{self.name}-webhook"

    @property
    def metrics_name(self) -> str:
        """The name of the metrics Service, which Prometheus takes for the name of the job."""
        return f"{self.name}-metrics"

    def metadata(self, name: str | None = None) -> ObjectMeta:
        return ObjectMeta(name=name or self.name, namespace=self.namespace, labels=self.labels)
