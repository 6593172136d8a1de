# A CRD with the validation and the options that people write by hand or with controller-gen.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sprockets.imported.example.com
  creationTimestamp: null
  labels: {team: gears}
  annotations: {example.com/generator: v0.19.0}
spec:
  group: imported.example.com
  names: {kind: Sprocket, plural: sprockets, singular: cog, shortNames: [spr], categories: [all]}
  scope: Namespaced
  preserveUnknownFields: false
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1, v1beta1]
      clientConfig: {url: "https://127.0.0.1:1/convert"}
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields: [{jsonPath: .spec.colour}]
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.teeth, statusReplicasPath: .status.teeth}
      additionalPrinterColumns:
        - {name: Colour, type: string, jsonPath: .spec.colour, priority: 1, description: Its paint.}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: "  A sprocket,\twith odd white space. \n"
          x-kubernetes-validations: [{rule: has(self.spec), message: needs a spec}]
          properties:
            apiVersion: {type: string, description: The version.}
            kind: {type: string}
            metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
            spec:
              type: object
              description: What is wanted.
              required: [teeth, colour, note]
              x-kubernetes-validations:
                - {rule: self.teeth != 13, messageExpression: "'unlucky'", fieldPath: .teeth}
              properties:
                colour: {type: string, pattern: '^\w+$', minLength: 1, maxLength: 10}
                teeth: {type: integer, format: int32, minimum: 0, maximum: 99, exclusiveMinimum: true}
                note: {type: string, nullable: true}
                pitch: {type: number, multipleOf: 0.5, default: 1.5, example: 2}
                frozen:
                  type: boolean
                  x-kubernetes-validations: [{rule: self == oldSelf, reason: FieldValueForbidden}]
                tags: {type: array, items: {type: string}, default: [a], x-kubernetes-list-type: set}
                extra: {type: object, additionalProperties: true, default: {a: null}}
                default: {type: string, description: null}
                properties: {type: object, additionalProperties: {type: string}, maxProperties: 3}
                source:
                  type: object
                  oneOf: [{required: [url]}, {required: [path]}]
                  x-kubernetes-map-type: atomic
                  properties: {url: {type: string, format: uri}, path: {type: string}}
                tuning: {type: object, properties: {speed: {type: integer, default: 3}}}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port, protocol]
                  items:
                    type: object
                    required: [port]
                    properties: {port: {type: integer}, protocol: {type: string, default: TCP}}
                tolerations:
                  type: array
                  items:
                    type: object
                    description: What its pods put up with.
                    required: [key]
                    properties:
                      key: {type: string, description: The key of the taint., maxLength: 300}
                      operator: {type: string, description: How the value is compared.}
                      value: {type: string, description: The value of the taint.}
                      effect: {type: string, description: The effect of the taint.}
                      tolerationSeconds: {type: integer, format: int64}
            status:
              type: object
              default: {teeth: -1}
              properties:
                teeth: {type: integer, default: 0}
    - name: v1alpha1
      served: false
      storage: false
      deprecated: true
      deprecationWarning: use v1
      subresources: {status: {}}
      additionalPrinterColumns: [{name: Gone, type: string, jsonPath: .spec.gone}]
      schema:
        openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {count: {type: string}}}}}
