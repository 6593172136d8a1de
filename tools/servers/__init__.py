"""Servers that conda-forge lacks: a current etcd, and the newest release's server for CRDs."""
