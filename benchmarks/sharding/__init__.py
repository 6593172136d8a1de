"""Replicas of one sharded operator on a real control plane."""
