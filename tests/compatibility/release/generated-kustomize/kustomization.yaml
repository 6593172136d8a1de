# `pyinformer manifests --format kustomize` wrote kustomization.yaml, with the checksum 44550c82cba42cb1.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: web-operator-system
resources:
- generated/namespace.yaml
- generated/objects
patches:
- path: values.yaml
  target:
    kind: Deployment
    name: web-operator
transformers:
- generated/transformers
