"""Controllers that delete what is no longer needed: dependents, namespaces, pods and Jobs."""
