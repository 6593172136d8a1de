"""The logic that the ReplicaSet and ReplicationController controllers share."""
