"""A Helm chart of a manager's objects."""

from pyinformer.runtime.manifests.helm.chart import chart

__all__ = ["chart"]
