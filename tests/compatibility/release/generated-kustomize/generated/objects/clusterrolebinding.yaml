# `pyinformer manifests --format kustomize` wrote generated/objects/clusterrolebinding.yaml, with the checksum 5d5c1536073801c3.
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
  namespace: "web-operator-system"
