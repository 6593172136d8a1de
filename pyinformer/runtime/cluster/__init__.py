"""One cluster as a manager sees it: a client, shared caches and Event recorders."""
