apiVersion: apps/v1
kind: Deployment
metadata: {name: $app, namespace: $namespace}
spec:
  replicas: $replicas
  selector:
    matchLabels: {app.kubernetes.io/name: $app}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: $app
        app.kubernetes.io/version: "1.$version.0"
        team: $namespace
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      containers:
        - name: $app
          image: registry.example/$namespace/$app:1.$version.0
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: LOG_LEVEL, value: info}
            - {name: DATABASE_HOST, value: db.$namespace.svc.cluster.local}
            - name: DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: database, key: password}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 256Mi}
          readinessProbe:
            httpGet: {path: /ready, port: http}
          livenessProbe:
            httpGet: {path: /alive, port: http}
          securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: config, mountPath: /etc/$app, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: $app}}
        - {name: scratch, emptyDir: {}}
