# `pyinformer manifests --format kustomize` wrote generated/objects/customresourcedefinition.yaml, with the checksum bb6695dbec7538ef.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: webs.example.com
spec:
  group: example.com
  names:
    kind: Web
    listKind: WebList
    plural: webs
    singular: web
  scope: Namespaced
  conversion:
    strategy: None
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              image:
                type: string
              replicas:
                type: integer
                format: int64
                default: 1
            required:
            - image
          status:
            type: object
            properties:
              readyReplicas:
                type: integer
                format: int64
        required:
        - spec
