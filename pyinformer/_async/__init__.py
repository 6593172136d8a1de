"""Tools for asyncio that know nothing of Kubernetes. Every layer may use them."""
