# `pyinformer manifests --format helm` wrote templates/deployment.yaml, with the checksum 067e97f3ccbbde79.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-operator
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: web-operator
spec:
  replicas: {{ toJson .Values.replicas }}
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
        image: {{ toJson .Values.image }}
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
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        {{- with .Values.env }}
        env: {{ toJson . }}
        {{- end }}
      volumes:
      - name: tmp
        emptyDir: {}
