# `pyinformer manifests --format kustomize` wrote generated/objects/kustomization.yaml, with the checksum 5442b30b0f021835.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- customresourcedefinition.yaml
- serviceaccount.yaml
- clusterrole.yaml
- clusterrolebinding.yaml
- role.yaml
- rolebinding.yaml
- deployment.yaml
