# A --config file with each form of value that the release took.
controllers: ["*", bootstrapsigner, -podgc]
use-service-account-credentials: true
kube-api-qps: 50
kube-api-burst: "75"
leader-elect: true
leader-elect-lease-duration: 1m30s
concurrent-deployment-syncs: 7
cluster-cidr: [10.244.0.0/16, "fd00::/48"]
feature-gates: {SidecarContainers: true, Unheard: false}
cluster-name: "012"
profiling: false
