"""Work that is not a reconcile: background tasks, and a daemon for each object."""
