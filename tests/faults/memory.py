"""The rule for flat memory."""

from statistics import median

TOLERANCE = 0.02
SHORTEST_MINUTES = 30
"""A shorter run is still warming up after its first third."""


def growth(samples):
    """From the median of the middle third to that of the last, as a share of the former."""
    third = len(samples) // 3
    middle, last = median(samples[third : 2 * third]), median(samples[2 * third :])
    return (last - middle) / middle


def is_flat(samples):
    return growth(samples) <= TOLERANCE
