"""The controllers of volumes, PersistentVolumeClaims and ResourceClaims."""
