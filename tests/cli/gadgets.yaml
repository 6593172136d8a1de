# A CRD with the features that other projects' CRDs have.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgetry.imported.example.com}
spec:
  group: imported.example.com
  names: {kind: Gadget, plural: gadgetry}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: false
      storage: false
      schema: {openAPIV3Schema: {type: object}}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: |-
            A gadget.

            It has a second paragraph.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [secretName, mode]
              properties:
                secretName: {type: string, description: Where the key goes.}
                isCA: {type: boolean}
                podIPs: {type: array, items: {type: string}}
                mode: {type: string, enum: [Fast, Safe], default: Safe}
                level: {type: integer, enum: [1, 2]}
                ratio: {type: number, enum: [0.5, 1], default: 1}
                port: {x-kubernetes-int-or-string: true}
                size:
                  x-kubernetes-int-or-string: true
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                notAfter: {type: string, format: date-time}
                bundle: {type: string, format: byte}
                token: {type: string, format: password}
                selfSigned: {type: object}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                anything: {x-kubernetes-preserve-unknown-fields: true}
                gaps: {type: array, items: {type: integer, nullable: true}}
                plugin:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties: {name: {type: string}}
                routes:
                  type: object
                  additionalProperties:
                    type: array
                    items: {type: object, properties: {weight: {type: integer}}}
                object:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  type: object
                  x-kubernetes-embedded-resource: true
                  properties:
                    data: {type: object, additionalProperties: {type: string}}
                selector:
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          values: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
