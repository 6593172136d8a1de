"""Faults to test against: a proxy that injects them when told to, and slow webhooks."""
