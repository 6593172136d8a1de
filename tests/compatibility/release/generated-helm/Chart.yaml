# `pyinformer manifests --format helm` wrote Chart.yaml, with the checksum 8a3727bc4434ce29.
apiVersion: v2
name: web-operator
version: '0.1.0'
