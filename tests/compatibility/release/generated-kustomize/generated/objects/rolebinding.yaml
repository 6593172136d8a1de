# `pyinformer manifests --format kustomize` wrote generated/objects/rolebinding.yaml, with the checksum 4806cd09787b4b8b.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: web-operator-manager-leases
  namespace: "web-operator-system"
  labels:
    app.kubernetes.io/name: web-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: web-operator-manager-leases
subjects:
- kind: ServiceAccount
  name: web-operator
  namespace: "web-operator-system"
