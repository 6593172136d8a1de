"""The `kcm` command: a kube-controller-manager. Its flags are its interface."""
