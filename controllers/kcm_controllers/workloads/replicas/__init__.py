"""Keeping a number of pods, for ReplicaSets and ReplicationControllers alike."""
