"""Giving back the memory that broken connections leave behind."""

import asyncio
import ctypes
import gc
from time import process_time
from typing import NoReturn

_INTERVAL = 60
_MAX_CPU_SHARE = 0.001


async def release_memory_periodically() -> NoReturn:
    """A steady process allocates too little to set off a full collection, perhaps for hours.

    glibc, for its part, keeps the pages of freed TLS buffers. Other C libraries have no such call.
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
