# `pyinformer manifests --format helm` wrote templates/role.yaml, with the checksum 381a9dfe52882b90.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: web-operator-manager-leases
  namespace: {{ .Release.Namespace | toJson }}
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
