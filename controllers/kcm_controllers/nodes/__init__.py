"""The node controllers: IPAM, lifecycle, taint eviction and the TTL annotation."""
