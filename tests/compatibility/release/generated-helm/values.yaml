# `pyinformer manifests --format helm` wrote values.yaml, with the checksum 137fe5336449883c.
image: web:1
replicas: 1
resources:
  requests:
    cpu: '50m'
    memory: '128Mi'
# Further variables, as in a container, such as [{name: REGION, value: north}].
env: []
