"""Devices of a driver that is named after a namespace, their taints, and pods that use them."""

from claims import DEVICES, consumer, idle_pod
from kcm.served_apis import in_version
from pyinformer.api.resource.v1 import DeviceTaintRule, ResourceClaim, ResourceSlice
from workloads import HOLD, with_metadata

AlphaRule = in_version(DeviceTaintRule, "v1alpha3")
BROKEN = {"key": "example.com/broken", "value": "yes", "effect": "NoExecute"}


def tolerating(seconds=None, **members):
    usual = {"key": BROKEN["key"], "operator": "Exists", "effect": "NoExecute"}
    return {**usual, **({} if seconds is None else {"tolerationSeconds": seconds}), **members}


class Devices:
    def __init__(self, ns):
        self._ns = ns
        self.driver = f"{ns.name}.example.com"

    async def publish(self, pool, generation=1, **taints):
        """Makes a slice with a device for each keyword, whose value is its taints."""
        spec = {
            "driver": self.driver,
            "allNodes": True,
            "pool": {"name": pool, "generation": generation, "resourceSliceCount": 1},
            "devices": [{"name": name, "taints": each} for name, each in taints.items()],
        }
        metadata = {"name": f"{self._ns.name}-{pool}-{generation}"}
        return await self._ns.client.create(
            ResourceSlice.from_dict({"metadata": metadata, "spec": spec})
        )

    async def rule(self, name, taint=BROKEN, kind=AlphaRule, **selector):
        spec = {"deviceSelector": {"driver": self.driver, **selector}, "taint": taint}
        manifest = {"metadata": {"name": f"{self._ns.name}-{name}"}, "spec": spec}
        return await self._ns.client.create(kind.from_dict(manifest))

    async def user(self, name, pool, device, *tolerations, names_claim=True):
        """A pod for which a claim on the device is reserved. Evicted, it stays as terminating."""
        ns, entries = self._ns, [{"name": "gpu", "resourceClaimName": name}] if names_claim else []
        claim = await ns.create(
            ResourceClaim.from_dict({"metadata": {"name": name}, "spec": DEVICES})
        )
        pod = await ns.create(
            with_metadata(idle_pod(name, resourceClaims=entries), finalizers=[HOLD])
        )
        result = {"request": "gpu", "driver": self.driver, "pool": pool, "device": device}
        allocation = {"devices": {"results": [{**result, "tolerations": tolerations}]}}
        await ns.patch(claim, status={"allocation": allocation, "reservedFor": [consumer(pod)]})
        return pod
