"""`make e2e`: kubeadm clusters with real kubelets, inside private namespaces."""
