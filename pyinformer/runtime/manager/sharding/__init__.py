"""Replicas that share a manager's keys, with Leases for membership and exclusion."""
