# `pyinformer manifests --format kustomize` wrote generated/transformers/namespaces.yaml, with the checksum 80c6c78a906b8081.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: namespace
replacements:
- source:
    kind: Deployment
    name: web-operator
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: ClusterRoleBinding
      name: web-operator-manager
    fieldPaths:
    - subjects.0.namespace
  - select:
      kind: RoleBinding
      name: web-operator-manager-leases
    fieldPaths:
    - subjects.0.namespace
