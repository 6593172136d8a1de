# `pyinformer manifests --format kustomize` wrote values.yaml, with the checksum 54f9d6a7bbc9b5e0.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-operator
spec:
  replicas: 1
  template:
    spec:
      containers:
      - name: manager
        image: web:1
        resources:
          requests:
            cpu: '50m'
            memory: '128Mi'
        # env:
        # - {name: REGION, value: north}
