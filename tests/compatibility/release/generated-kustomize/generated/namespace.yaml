# `pyinformer manifests --format kustomize` wrote generated/namespace.yaml, with the checksum fb0675b30be389b7.
apiVersion: v1
kind: Namespace
metadata:
  name: web-operator-system
