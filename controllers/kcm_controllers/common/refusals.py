"""Refusals by the server that several controllers take in their stride."""

from pyinformer.client import ApiError, KubernetesError


def namespace_is_terminating(error: KubernetesError) -> bool:
    return isinstance(error, ApiError) and error.has_cause("NamespaceTerminating")
