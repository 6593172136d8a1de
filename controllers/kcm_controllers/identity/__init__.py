"""The controllers of service accounts, tokens, certificates and aggregated ClusterRoles."""
