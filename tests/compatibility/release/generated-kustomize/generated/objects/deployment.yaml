# `pyinformer manifests --format kustomize` wrote generated/objects/deployment.yaml, with the checksum db091f6150d1503c.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-operator
  namespace: "web-operator-system"
  labels:
    app.kubernetes.io/name: web-operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: web-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: web-operator
    spec:
      serviceAccountName: web-operator
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: web:1
        command:
        - pyinformer
        - run
        - web:manager
        - --leader-elect
        - --log-format=json
        - --health-address=:8081
        ports:
        - name: health
          containerPort: 8081
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          initialDelaySeconds: 15
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          timeoutSeconds: 5
        resources:
          requests:
            cpu: '50m'
            memory: '128Mi'
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir: {}
