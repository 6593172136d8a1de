# `pyinformer manifests --format helm` wrote templates/rolebinding.yaml, with the checksum 6ca0847b7ebeea11.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: web-operator-manager-leases
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: web-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: web-operator-manager-leases
subjects:
- kind: ServiceAccount
  name: web-operator
  namespace: {{ .Release.Namespace | toJson }}
