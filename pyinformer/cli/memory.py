"""Returning the memory of broken connections to the operating system."""

import asyncio
import ctypes
import gc
from time import process_time
from typing import NoReturn

_INTERVAL = 60
_MAX_CPU_SHARE = 0.001


async def release_memory_periodically() -> NoReturn:
    """Runs a full garbage collection, which a steady process may not trigger for hours.

    With glibc it also calls `malloc_trim`, which releases the pages of freed TLS buffers.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    cost = 0.0
    while True:
        await asyncio.sleep(max(_INTERVAL, cost / _MAX_CPU_SHARE))
        began = process_time()
        gc.collect()
        if trim is not None:
            trim(ctypes.c_size_t(0))
        cost = process_time() - began
