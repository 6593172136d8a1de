"""From a change in a cache to a finished reconcile. `worker_loop.py` tells the flow."""
