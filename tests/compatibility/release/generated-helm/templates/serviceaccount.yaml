# `pyinformer manifests --format helm` wrote templates/serviceaccount.yaml, with the checksum b5801c19922da1c2.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: web-operator
