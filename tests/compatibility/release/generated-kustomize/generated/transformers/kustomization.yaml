# `pyinformer manifests --format kustomize` wrote generated/transformers/kustomization.yaml, with the checksum 13893d2612c03152.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespaces.yaml
