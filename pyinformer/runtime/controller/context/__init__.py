"""`Context`, the public face of a reconcile, and what its methods need."""
