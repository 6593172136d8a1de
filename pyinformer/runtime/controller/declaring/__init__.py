"""What a program declares: a controller, its triggers, its finalizer and what it needs."""
