# A static pod with kubeadm's paths. Set the image, and the address flags as your cluster has them.
apiVersion: v1
kind: Pod
metadata:
  name: kube-controller-manager
  namespace: kube-system
  labels: {component: kube-controller-manager, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: kube-controller-manager
      image: localhost/kcm:latest
      imagePullPolicy: IfNotPresent
      command:
        - kube-controller-manager
        - --allocate-node-cidrs=true
        - --cluster-cidr=10.244.0.0/16
        - --service-cluster-ip-range=10.96.0.0/12
        - --controllers=*,bootstrapsigner,tokencleaner
        - --kubeconfig=/etc/kubernetes/controller-manager.conf
        - --use-service-account-credentials=true
        - --leader-elect=true
        - --bind-address=127.0.0.1
        - --authentication-kubeconfig=/etc/kubernetes/controller-manager.conf
        - --authorization-kubeconfig=/etc/kubernetes/controller-manager.conf
        - --client-ca-file=/etc/kubernetes/pki/ca.crt
        - --root-ca-file=/etc/kubernetes/pki/ca.crt
        - --cluster-signing-cert-file=/etc/kubernetes/pki/ca.crt
        - --cluster-signing-key-file=/etc/kubernetes/pki/ca.key
        - --service-account-private-key-file=/etc/kubernetes/pki/sa.key
      resources:
        requests: {cpu: 200m}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
      startupProbe:
        httpGet: {scheme: HTTPS, host: 127.0.0.1, port: 10257, path: /healthz}
        failureThreshold: 24
        timeoutSeconds: 15
      livenessProbe:
        httpGet: {scheme: HTTPS, host: 127.0.0.1, port: 10257, path: /healthz}
        failureThreshold: 8
        timeoutSeconds: 15
      volumeMounts:
        - {name: pki, mountPath: /etc/kubernetes/pki, readOnly: true}
        - {name: kubeconfig, mountPath: /etc/kubernetes/controller-manager.conf, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: pki
      hostPath: {path: /etc/kubernetes/pki, type: Directory}
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/controller-manager.conf, type: File}
    # In memory, since the kubeconfig's key is copied here to be loaded.
    - name: tmp
      emptyDir: {medium: Memory}
