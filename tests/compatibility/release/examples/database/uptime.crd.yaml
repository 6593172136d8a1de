# This CRD stands for one that another project installs. After a change, run:
#   pyinformer import uptime.crd.yaml > uptime.py
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: uptimechecks.monitoring.example.org
spec:
  group: monitoring.example.org
  names: {kind: UptimeCheck, plural: uptimechecks}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: An address that a monitoring system connects to regularly.
          type: object
          properties:
            spec:
              type: object
              required: [host, port]
              properties:
                host: {type: string}
                port: {type: integer}
                protocol: {type: string, enum: [TCP, PostgreSQL], default: TCP}
                requireTLS:
                  description: Whether the check fails if the server offers no TLS.
                  type: boolean
