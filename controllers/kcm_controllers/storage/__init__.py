"""The controllers of volumes and of claims on devices."""
