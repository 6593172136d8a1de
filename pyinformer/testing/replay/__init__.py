"""Recording what informers see of a cluster, and playing it back."""
