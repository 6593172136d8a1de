"""Both managers on a cluster of Kubernetes' largest supported size, and of a tenth of that."""
