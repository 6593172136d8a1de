"""Sending a silent read again beside the original, whose pooled connection may be dead."""

import asyncio

from pyinformer.client.http.connection import Request, Response
from pyinformer.client.http.subpool import Subpool

# The copy is sent after a third of the read's timeout, within these bounds.
MIN_HEDGE_SECONDS, _MAX_HEDGE_SECONDS = 0.5, 2


class Hedger:
    """Has one copy in flight at a time, so a server that is merely slow gets little more load."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def race(self, subpool: Subpool, request: Request, original: Response) -> Response:
        """The response that begins first. The other one is closed."""
        copy = asyncio.create_task(self._overtake(subpool, request, original))
        try:
            await original.begins()
        except BaseException as error:
            if copy.done() and not copy.cancelled() and (response := copy.result()):
                if isinstance(error, OSError):
                    return response
                response.close()
            raise
        finally:
            copy.cancel()
        return original

    async def _overtake(
        self, subpool: Subpool, request: Request, original: Response
    ) -> Response | None:
        """If this gives a response it has closed `original`, which ends the wait for that."""
        sent_at = original.silent_since
        delay = min((request.deadline - sent_at) / 3, _MAX_HEDGE_SECONDS)
        await asyncio.sleep(sent_at + delay - asyncio.get_running_loop().time())
        response = None
        try:
            async with self._turn:
                subpool.distrust_idle(heard_before=sent_at)
                response = (await subpool.wait(request.deadline)).send(request)
                await response.begins()
            # The original may be waiting in a queue that has no room for the copy.
            if not original.status and response.status != 429 and response.status < 500:
                original.close()
                winner, response = response, None
                return winner
        except OSError:
            pass
        finally:
            if response is not None:
                response.close()
        return None
