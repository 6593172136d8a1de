# `pyinformer manifests --format kustomize` wrote generated/objects/serviceaccount.yaml, with the checksum d0bb81b2ad2a8b7d.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web-operator
  namespace: "web-operator-system"
  labels:
    app.kubernetes.io/name: web-operator
