"""Faults to test against: a proxy that misbehaves on request, and slow webhooks."""
