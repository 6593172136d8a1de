"""Which release of Kubernetes kcm behaves as, and which feature gates are on in it.

A release is named by its minor version, so 34 is Kubernetes 1.34.
"""

RELEASES = range(31, 38)
"""The releases that kcm can behave as."""
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]
