import random

from pyinformer import SharedInformerFactory
from pyinformer.api.core.v1 import ConfigMap
from pyinformer.testing import refuse


async def test_watches_and_backoff_leave_the_global_generator_alone(proxy, proxied):
    before = random.getstate()
    proxy.intercept(lambda request: request.is_watch, refuse(503))
    async with SharedInformerFactory(proxied) as informers:
        await informers.informer(ConfigMap).wait_for_sync(60)
    assert random.getstate() == before
