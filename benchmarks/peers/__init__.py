"""The contestants. Each is a program that takes a `Task` and prints an `Outcome`."""
