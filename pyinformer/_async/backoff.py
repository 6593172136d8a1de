"""Exponential backoff, and the jitter that keeps many clients from retrying together."""

import random

jitter = random.SystemRandom()
"""Jitter has its own generator, so that it does not disturb a program that seeds the global one."""

_MAX_DOUBLINGS = 200  # More would overflow a float.


def backoff(failures: int, first: float, longest: float) -> float:
    """The seconds to wait: `first` after one failure, doubling with each up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), longest)


def jittered_backoff(failures: int, first: float, longest: float) -> float:
    """A random wait between half of `backoff` and all of it."""
    return backoff(failures, first, longest) * jitter.uniform(0.5, 1)
