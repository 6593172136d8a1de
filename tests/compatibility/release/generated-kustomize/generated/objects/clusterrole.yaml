# `pyinformer manifests --format kustomize` wrote generated/objects/clusterrole.yaml, with the checksum bf2df5de32522d66.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: web-operator-manager
  labels:
    app.kubernetes.io/name: web-operator
rules:
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - example.com
  resources:
  - webs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - example.com
  resources:
  - webs/finalizers
  verbs:
  - update
- apiGroups:
  - example.com
  resources:
  - webs/status
  verbs:
  - update
