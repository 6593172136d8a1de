# `pyinformer manifests --format helm` wrote templates/clusterrolebinding.yaml, with the checksum f585f5d504bd0632.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: web-operator-manager
  labels:
    app.kubernetes.io/name: web-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: web-operator-manager
subjects:
- kind: ServiceAccount
  name: web-operator
  namespace: {{ .Release.Namespace | toJson }}
