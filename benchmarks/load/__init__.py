"""kcm beside the Go binary, each running a cluster through the same rollouts."""
