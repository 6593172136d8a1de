"""Cases that aim at the caches and the client, whichever controller uses them."""

from benchmarks.rough.case import Case

CASES = [Case("calm")]
