# `pyinformer manifests --format kustomize` wrote generated/objects/role.yaml, with the checksum b3940f3d8c87df09.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: web-operator-manager-leases
  namespace: "web-operator-system"
  labels:
    app.kubernetes.io/name: web-operator
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - web-operator
  verbs:
  - get
  - update
